package session

import (
	"cmp"
	"context"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// NarrowEgress gives a running session an egress that is within the one that it has, for good, and cuts the connections
// that are then not allowed. A nil egress stands for the profile's.
func (s *Service) NarrowEgress(ctx context.Context, p guard.Principal, id string, egress *client.Egress) error {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return err
	}
	if ref.placement.Device != nil {
		return fault.Invalid("profile %s runs on a device, whose own network cannot be narrowed", ref.Profile.Name)
	}
	if !ref.hasDisks() {
		return fault.New(client.CodeNotSupported, "session %s is from an earlier release, or a broker that lives for one job", id)
	}
	if err := checkRequest(client.SessionRequest{Narrow: &client.Narrowing{Egress: egress}}); err != nil {
		return err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.SessionNarrow)); err != nil {
		return err
	}
	unlock, err := s.runLocks.Lock(ctx, ref.ID)
	if err != nil {
		return err
	}
	defer unlock()
	ses, err := s.findLive(ctx, ref.ID)
	if err != nil {
		return err
	}
	profile, err := ses.storeNarrowing(ctx, b, p, egress)
	if err == nil {
		ses.gate.Narrow(context.WithoutCancel(ctx), profile)
	}
	return err
}

// storeNarrowing returns the profile that the session has afterwards.
func (ses *session) storeNarrowing(
	ctx context.Context, b *audit.Batch, p guard.Principal, egress *client.Egress,
) (client.Profile, error) {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	row := ses.row
	before := row.Placement.Profile
	if err := ses.checkActive(); err != nil {
		return before, err
	}
	narrow := *cmp.Or(row.Placement.Asked.Narrow, &client.Narrowing{})
	if egress == nil && narrow.Egress != nil {
		return before, errWidens
	}
	if egress == nil {
		return before, b.Commit(ctx, nil)
	}
	narrow.Egress = egress
	row.Placement.Asked = new(*row.Placement.Asked)
	row.Placement.Asked.Narrow = &narrow
	row.Placement.Profile = narrowed(before, &client.Narrowing{Egress: egress})

	after := ses.service.refOf(row)
	terms, err := ses.service.catalog.Terms(ctx, ses.Scope, "")
	if err != nil {
		return before, err
	}
	q := ses.question(p.String())
	input := after.placementInput(q, terms)
	input.Configured = *guard.ProfileFacts(&before)
	if _, err := after.evaluate(ctx, b, q, input); err != nil {
		return before, withWideningHint(err)
	}
	audit.Add(b, ses.entry("session.narrowed", p.String(), "egress "+string(after.Profile.Egress.Level)), after.Profile.Egress)
	if err := b.Commit(ctx, func(tx store.Tx) error { return tx.UpdateSession(ctx, row, row.RunState) }); err != nil {
		return before, err
	}
	ses.row = row
	return after.Profile, nil
}

const wideningHint = "A session's network can only be narrowed. Open a new session from it, in order to have more."

var errWidens = fault.WithHint(fault.Invalid("the request asks for more of the network than the session has"), wideningHint)

func withWideningHint(err error) error {
	if client.CodeOf(err) == codeWiderThanProfile {
		return fault.WithHint(fault.From(err), wideningHint)
	}
	return err
}
