package session

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

// These are what E2B's front door needs of a session, beyond what the API has.

// Launch is what a template that the SDK has built gives its sessions, besides its files.
type Launch = store.Launch

// Opener says which token opened a session.
type Opener struct{ SessionID, TokenID string }

// SDKOpeners returns, newest first, those of up to limit live sessions of the SDK whose ids are above after. They are of all
// orgs, so the answer is only for the broker's own use.
func (s *Service) SDKOpeners(ctx context.Context, after string, limit int) (openers []Opener, _ error) {
	rows, err := s.store.SDKOpeners(ctx, after, limit)
	for _, row := range rows {
		name := row.Placement.OpenerName // which ends in the token's id
		openers = append(openers, Opener{row.SessionID, name[strings.LastIndex(name, ":")+1:]})
	}
	return openers, err
}

// SDK returns how the session differs if it was opened through E2B's SDK.
func (r Ref) SDK() store.SDK { return r.placement.SDK }

// userAliasOn returns the other name that the user has on one of the session's targets, or "".
func (r Ref) userAliasOn(t target.Target, side client.Side) string {
	if t.Kind().HasOwner || r.effectiveSide(side) != client.SideExec {
		return ""
	}
	return r.placement.SDK.UserAlias
}

// sandboxHome returns the home of the commands in the exec side's sandbox. That is the alias's, unless the profile may have
// put something into the usual one, or has a project in the work directory, which is no place for a home's caches.
func (r Ref) sandboxHome() string {
	p, alias := r.Profile, r.placement.SDK.UserAlias
	if alias == "" || len(p.Setup) > 0 || p.Template != "" || len(p.Mounts) > 0 {
		home, _ := r.service.sandboxes.Dirs()
		return home
	}
	return layout.AliasHome(alias)
}

// aliasEnv returns the variables of commands whose user goes by another name. pip's installs still go where the PATH leads.
func (r Ref) aliasEnv() []string {
	alias := r.placement.SDK.UserAlias
	if alias == "" {
		return nil
	}
	return []string{"HOME=" + r.sandboxHome(), "USER=" + alias, "LOGNAME=" + alias, "PYTHONUSERBASE=" + path.Dir(layout.HomeBin)}
}

// Timing says where a session stands in its life.
type Timing struct {
	// PauseReason is empty unless it is paused.
	PauseReason client.Code
	// Deadline is zero if it has none.
	Deadline time.Time
}

// Timing returns where the session stands now. It wakes nothing.
func (r Ref) Timing(ctx context.Context) (Timing, error) {
	row, err := r.currentRow(ctx)
	return Timing{row.Pause.Reason, row.Deadline}, err
}

func (r Ref) currentRow(ctx context.Context) (store.Session, error) {
	ses, found := r.service.held(r.ID)
	if !found {
		return r.service.storedRow(ctx, r.ID)
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.row, nil
}

// ForkRequest returns the request for a session that has this one's files, profile, narrowing, labels and variables.
func (r Ref) ForkRequest(ctx context.Context) (Request, error) {
	row, err := r.currentRow(ctx)
	switch {
	case err != nil:
		return Request{}, err
	case row.End.Ended():
		return Request{}, goneProblem(row)
	case !r.hasDisks():
		return Request{}, errNoDisks(r.ID)
	}
	asked := row.Placement.Asked
	return Request{SDK: row.Placement.SDK, SessionRequest: client.SessionRequest{
		Scope:      string(r.Scope),
		From:       r.ID,
		Profile:    asked.Profile,
		Narrow:     asked.Narrow,
		Persistent: asked.Persistent,
		Labels:     row.Labels,
		Env:        row.Env,
	}}, nil
}

// Measure returns what a session's sandbox is using now.
func (s *Service) Measure(ctx context.Context, p guard.Principal, id string) (devicelink.Usage, error) {
	ref, err := s.findAuthorized(ctx, p, id, policies.SessionRead)
	if err != nil {
		return devicelink.Usage{}, err
	}
	if ref.placement.Device != nil {
		return devicelink.Usage{}, fault.New(client.CodeNotSupported, "Remit does not measure a device")
	}
	const writes = false
	work, err := ref.Use(ctx, p, Where{Side: client.SideExec}, writes)
	if err != nil {
		return devicelink.Usage{}, err
	}
	defer work.Done()
	link, err := work.Link(ctx)
	if err != nil {
		return devicelink.Usage{}, err
	}
	end, err := ref.request(ctx, link, work.Kind(), store.Asker{}, &devicelink.Measure{DiskLimit: int64(ref.Profile.Limits.Disk)})
	if err != nil {
		return devicelink.Usage{}, CallError(ctx, err)
	}
	return end.Usage, nil
}
