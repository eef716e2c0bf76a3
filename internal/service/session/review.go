package session

import (
	"cmp"
	"context"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/decide/shell"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

// The methods here give a review what it needs to know of a piece of work.

// Origin describes the work to a review.
func (w *Work) Origin(ctx context.Context, p guard.Principal) (review.Origin, error) {
	at, err := w.origin(ctx, p, w.target, w.side, w.asker)
	at.Intent = w.turn.Intent
	return at, err
}

func (r Ref) origin(
	ctx context.Context, p guard.Principal, t target.Target, side client.Side, asker store.Asker,
) (review.Origin, error) {
	described, err := t.Describe(ctx)
	return review.Origin{
		UserAlias:   r.userAliasOn(t, side),
		AliasedHome: r.sandboxHome(),
		By:          p.String(),
		Principal:   p.Facts(),
		Scope:       r.Scope,
		SessionID:   r.ID,
		Session: policies.Session{
			RunMode: string(r.Profile.RunMode),
			Side:    string(side),
			Profile: r.Profile.Name,
			Actor:   asker.Actor,
			Trigger: string(asker.Trigger),
		},
		OnIrreversible: r.Profile.Irreversible,
		Place:          described.Place,
		Device:         described.Device,
		Confined:       described.Confined,
		Placeholders:   described.Placeholders,
		URLs:           described.URLs,
	}, err
}

// Watch returns what has the runner keep the work's changes for undo, or nil if they are not kept. Changes outside a
// turn are kept under the session's id.
func (w *Work) Watch(dirs ...string) *devicelink.Watch {
	// A setup's snapshots would carry what it has deleted into every session.
	if !w.service.snapshots || w.side != client.SideExec || isSetup(w.chat) {
		return nil
	}
	watch := &devicelink.Watch{ID: cmp.Or(w.turn.ID, w.ID)}
	for _, dir := range dirs {
		watch.Dirs = append(watch.Dirs, layout.Unalias(dir, w.userAliasOn(w.target, w.side)))
	}
	return watch
}

// Inspect asks the runner about its files. Its error is a problem, or [devicelink.ErrBroken].
func (w *Work) Inspect(ctx context.Context, call devicelink.Inspect) (devicelink.Findings, error) {
	link, err := w.Link(ctx)
	if err != nil {
		return devicelink.Findings{}, err
	}
	end, err := w.request(ctx, link, w.Kind(), w.asker, &call)
	if err != nil || end.Findings == nil {
		return devicelink.Findings{}, err
	}
	return *end.Findings, nil
}

// Read implements [review.Host].
func (w *Work) Read(ctx context.Context, paths []string) ([]shell.Source, error) {
	found, err := w.Inspect(ctx, devicelink.Inspect{Scripts: paths, Limit: shell.MaxScript})
	var sources []shell.Source
	for _, script := range found.Scripts {
		// A runner is not trusted to have kept to the limit.
		script.Cut = script.Cut || len(script.Text) > shell.MaxScript
		script.Text = plain.Cut(script.Text, shell.MaxScript)
		script.Digest = plain.Cut(script.Digest, 64)
		sources = append(sources, shell.Source(script))
	}
	return sources, err
}

// Uncovered implements [review.Host].
func (w *Work) Uncovered(ctx context.Context, dirs []string, removals []policies.FileUse) ([]bool, error) {
	call := devicelink.Inspect{Watch: w.Watch(dirs...)}
	for _, removal := range removals {
		call.Removals = append(call.Removals, devicelink.Removal{Path: removal.Path, Pattern: removal.Pattern})
	}
	found, err := w.Inspect(ctx, call)
	return found.Uncovered, err
}
