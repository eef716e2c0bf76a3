package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/policies"
)

// source is where the files of a new session or a template come from: a session, or else a template.
type source struct {
	facts   policies.From
	profile client.Profile
	// id is the session's, or that of the template's disk.
	id string
	// sdk has the user's alias and the launch that its files were made with, and nothing else.
	sdk store.SDK
}

// sourceFor returns what a new session is to start from, or nil.
func (s *Service) sourceFor(
	ctx context.Context, b *audit.Batch, p guard.Principal, chat conversation, req Request,
) (from *source, err error) {
	name := req.From
	if name == "" {
		terms, err := s.catalog.Terms(ctx, chat.scope, req.Profile)
		leftToSetup := len(terms.Profile.Setup) > 0 && !isSetup(chat) && s.disks != nil
		if err != nil || terms.Profile.Template == "" || leftToSetup || req.SDK.Launch.Image != "" {
			return nil, err
		}
		name = terms.Profile.Template
	}
	if ids.PrefixOf(name) == ids.Session {
		from, err = s.sessionAsSource(ctx, b, p, name, chat.scope.Org())
	} else {
		from, err = s.templateAsSource(ctx, chat.scope, name)
	}
	if err != nil {
		return nil, err
	}
	return from, s.checkIsHere(ctx, from)
}

// sessionAsSource returns a session of an org whose files p may copy.
func (s *Service) sessionAsSource(ctx context.Context, b *audit.Batch, p guard.Principal, id, org string) (*source, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return nil, err
	}
	if ref.Scope.Org() != org { // not even the service administrator carries files from one org to another
		return nil, fault.New(client.CodeNotFound, "%s has no session %q", org, id)
	}
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.SessionFork)); err != nil {
		return nil, err
	}
	if pin := ref.placement.Device; pin != nil {
		problem := fault.New(client.CodeNotSupported, "the files of session %s are on device %s, and not on a disk", id, pin.Name)
		return nil, fault.WithHint(problem, "`remit cp` copies them out.")
	}
	if !ref.hasDisks() {
		return nil, errNoDisks(id)
	}
	return &source{id: id, profile: ref.Profile, sdk: store.SDK{UserAlias: ref.SDK().UserAlias, Launch: ref.SDK().Launch}, facts: policies.From{
		Kind:         "session",
		Name:         id,
		Scope:        guard.ScopeFacts(ref.Scope),
		Conversation: ref.chat.name,
		Profile:      *guard.ProfileFacts(&ref.Profile),
	}}, nil
}

// copyIfAllowed copies the disks of a new session's source. That can take long, and policy may change meanwhile. So it
// asks first only to spare the work, and leaves a record only of a refusal. The decision that counts comes afterwards.
func (s *Service) copyIfAllowed(ctx context.Context, wanted placing, blank seed) ([]*disk.Copy, error) {
	trial := s.audit.Begin()
	placed, err := s.place(ctx, trial, wanted, blank)
	if err != nil {
		trial.Close(ctx)
		return nil, err
	}
	sides := []client.Side{client.SideExec}
	if placed.row.Placement.Profile.RunMode == client.ModePaired {
		sides = append(sides, client.SideAgent)
	}
	copies, err := s.copyDisks(ctx, wanted.source, sides)
	if err != nil {
		return nil, err
	}
	for _, c := range copies {
		c.Row.Scope = blank.row.Scope
		c.Row.SessionID = blank.row.ID
		if wanted.source.sharesSnapshotsWith(blank.row.Scope) {
			continue
		}
		if err := c.DropSnapshots(ctx); err != nil {
			closeAll(ctx, copies)
			return nil, err
		}
	}
	return copies, nil
}

// sharesSnapshotsWith reports whether a new session in a scope may keep the snapshots in its copy, which spares it
// reading every file before its first command. They hold deleted files, and those of mounts. A template has none.
func (from *source) sharesSnapshotsWith(in scope.Scope) bool {
	isTemplate := ids.PrefixOf(from.id) == ids.Disk
	return isTemplate || (from.facts.Scope.Name == string(in) && len(from.profile.Mounts) == 0)
}

// copyDisks copies those of the sides' disks that a source has, which must include the exec side's.
func (s *Service) copyDisks(ctx context.Context, from *source, sides []client.Side) (copies []*disk.Copy, _ error) {
	for _, side := range sides {
		c, err := s.copySide(ctx, from, side)
		if errors.Is(err, errNoDisk) && side != client.SideExec {
			continue
		}
		if errors.Is(err, errNoDisk) {
			err = fault.New(client.CodeDiskNotKept, "the files of session %s have not been kept", from.id)
		}
		if err != nil {
			closeAll(ctx, copies)
			return nil, err
		}
		c.Row.Side = side
		copies = append(copies, c)
	}
	return copies, nil
}

func closeAll(ctx context.Context, copies []*disk.Copy) {
	for _, c := range copies {
		c.Close(ctx)
	}
}

var errNoDisk = errors.New("that side has no disk")

// copySide waits while the source is between running and being at rest.
func (s *Service) copySide(ctx context.Context, from *source, side client.Side) (*disk.Copy, error) {
	if ids.PrefixOf(from.id) == ids.Disk {
		if side != client.SideExec {
			return nil, errNoDisk
		}
		return s.disks.CopyAtRest(ctx, from.id)
	}
	deadline := time.Now().Add(stopWithin)
	for retry := backoff.New(5*time.Millisecond, time.Second); ctx.Err() == nil && time.Now().Before(deadline); retry.Wait(ctx) {
		if c, err := s.copySessionSide(ctx, from.id, side); !errors.Is(err, disk.ErrInUse) {
			return c, err
		}
	}
	return nil, fault.New(client.CodeUnavailable, "session %s is still saving its files", from.id)
}

// copySessionSide returns [disk.ErrInUse] if it is to be tried again.
func (s *Service) copySessionSide(ctx context.Context, id string, side client.Side) (*disk.Copy, error) {
	ses, _, err := s.locate(ctx, id)
	if err != nil {
		return nil, err
	}
	if ses != nil {
		return ses.copySide(ctx, side)
	}
	disks, err := s.store.Disks(ctx, id)
	i := slices.IndexFunc(disks, func(d store.Disk) bool { return d.Side == side })
	if err != nil || i < 0 {
		return nil, cmp.Or(err, errNoDisk)
	}
	return s.disks.CopyAtRest(ctx, disks[i].ID)
}

func (ses *session) copySide(ctx context.Context, side client.Side) (*disk.Copy, error) {
	hasTargets := func() bool { return transitions.Allows(ses.currentState(), eventStopStored) }
	if !hasTargets() {
		return nil, disk.ErrInUse
	}
	t, inSandbox := ses.sandboxes[side]
	if !inSandbox || !t.HasFiles() {
		return nil, errNoDisk
	}
	c, err := t.Copy(ctx)
	if err != nil && (!hasTargets() || t.Status().Unlinked) { // its sandbox is going, and its disk will be at rest
		return nil, disk.ErrInUse
	}
	return c, err
}

// elsewhereError says that a request is for the replica that has a source, which is named by its id.
type elsewhereError struct{ sourceID string }

func (elsewhereError) Error() string { return "another replica has the files" }

// checkIsHere returns an [elsewhereError] if another replica is to copy the source.
func (s *Service) checkIsHere(ctx context.Context, from *source) error {
	id, err := s.routedBy(ctx, from)
	if err != nil {
		return err
	}
	var there replica.Remote = func(context.Context, string) error { return elsewhereError{id} }
	_, err = s.cluster.Route(ctx, id, there)
	return err
}

// routedBy returns the id that leads to the replica that has a source. A session that has ended has no holder, so that
// is its disk's.
func (s *Service) routedBy(ctx context.Context, from *source) (string, error) {
	if _, isHere := s.held(from.id); isHere || ids.PrefixOf(from.id) == ids.Disk {
		return from.id, nil
	}
	row, err := s.storedRow(ctx, from.id)
	if err != nil || !row.End.Ended() {
		return from.id, err
	}
	disks, err := s.store.Disks(ctx, from.id)
	for _, d := range disks {
		if d.Site != "" {
			return d.ID, nil
		}
	}
	return from.id, err
}
