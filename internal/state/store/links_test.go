//go:build linux

package store

import (
	"errors"
	"time"
)

func testLinks(f fixture) {
	ctx := f.Context()
	now := Now()
	linkIDs := listed(func(l Link) string { return l.ID })
	live := Link{ID: "lnk_1", Digest: "1", Scope: "acme/eng", SessionID: "ses_1", Path: odd[0], CreatedAt: now, ExpiresAt: now.Add(time.Hour)}
	f.write(func(tx Tx) error {
		return errors.Join(tx.InsertSession(ctx, Session{ID: "ses_1", Scope: "acme/eng"}), tx.InsertLink(ctx, live),
			tx.InsertLink(ctx, Link{ID: "lnk_2", Digest: "2", Scope: "acme/eng", SessionID: "ses_1", Port: 80, ExpiresAt: now}))
	})
	is(f.s.LinkByDigest(ctx, "1"))(f, live)
	is(linkIDs(f.s.Links(ctx, LinkFilter{In: "acme", SessionID: "ses_1"}, 9)))(f, live.ID)
	is(linkIDs(f.s.Links(ctx, LinkFilter{In: "acme", Before: live.ID}, 9)))(f, "")
	is(linkIDs(f.s.Links(ctx, LinkFilter{In: "other"}, 9)))(f, "")
	f.write(func(tx Tx) error {
		is(tx.PruneLinks(ctx, now.Add(time.Second), 9))(f, 1)
		return tx.EndSession(ctx, "ses_1", Ending{At: now})
	})
	is(linkIDs(f.s.Links(ctx, LinkFilter{}, 9)))(f, "")
	f.write(func(tx Tx) error { return tx.DeleteLink(ctx, live.ID) })
	if _, err := f.s.Link(ctx, live.ID); !errors.Is(err, ErrNotFound) {
		f.Errorf("a deleted link: %v", err)
	}
}
