package store

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
)

// explaining notes how SQLite would run each query.
type explaining struct {
	statements
	plan *strings.Builder
}

func (e explaining) read(ctx context.Context, query string, args []any, _ func() []any) error {
	var steps []*string
	err := e.statements.read(ctx, "EXPLAIN QUERY PLAN "+query, args, func() []any {
		steps = append(steps, new(string))
		return []any{new(int), new(int), new(int), steps[len(steps)-1]}
	})
	for _, step := range steps {
		e.plan.WriteString(*step + "\n")
	}
	return err
}

func TestAnOrgsQueriesUseAnIndexOfItsOwnRows(t *testing.T) {
	s, ctx := openLite(t).s, t.Context()
	search := func(match client.AuditQuery) func(Queries) {
		return func(q Queries) { _, _ = q.AuditRecords(ctx, "acme/eng", match, 0) }
	}
	for _, c := range []struct {
		index string
		query func(Queries)
	}{
		{"audit_org", search(client.AuditQuery{Notable: true, Search: "text", Kind: "exec"})},
		{"audit_refusals", search(client.AuditQuery{Verdict: client.VerdictDeny})},
		{"audit_session", search(client.AuditQuery{SessionID: "ses_1", Kind: "approval"})},
		{"sqlite_autoindex_audit_1", search(client.AuditQuery{ID: "dec_1"})},
		{"audit_org", func(q Queries) { _, _ = q.AuditCounts(ctx, "acme", client.AuditQuery{}, time.Hour) }},
		{"audit_org", func(q Queries) { _, _ = q.AuditEvents(ctx, "acme", "", 0, 1000) }},
		{"sqlite_autoindex_audit_2 (org=?)", func(q Queries) { _, _ = q.AuditChains(ctx, "acme") }},
		{"sessions_org", func(q Queries) { _, _ = q.Sessions(ctx, SessionFilter{In: "acme", Ended: true}, 9) }},
		{"sessions_org_live", func(q Queries) { _, _ = q.Sessions(ctx, SessionFilter{In: "acme"}, 9) }},
		{"execs_session", func(q Queries) { _, _ = q.Execs(ctx, "acme", "ses_1", "", 9) }},
		{"approvals_org", func(q Queries) { _, _ = q.Approvals(ctx, ApprovalFilter{In: "acme"}, 9) }},
		{"tokens_org", func(q Queries) { _, _ = q.Tokens(ctx, "acme") }},
		{"links_org", func(q Queries) { _, _ = q.Links(ctx, LinkFilter{In: "acme"}, 9) }},
	} {
		var plan strings.Builder
		c.query(Queries{db: explaining{s.db, &plan}, lite: s.lite})
		if !strings.Contains(plan.String(), "INDEX "+c.index) || strings.Contains(plan.String(), "SCAN audit") {
			t.Errorf("not by %s:\n%s", c.index, &plan)
		}
	}
}

func TestASearchEndsWithItsCallerAndHoldsUpNoOtherOrg(t *testing.T) {
	s := openLite(t).s
	const endless = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n`
	ctx, leave := context.WithCancel(t.Context())
	ended := make(chan error)
	const searches = 2 * readers
	for range searches {
		go func() {
			_, err := one[number](ctx, s.searching("large"), endless)
			ended <- err
		}()
	}
	for s.lite.db.Stats().InUse < 2 { // of which one is the writer's
		time.Sleep(time.Millisecond)
	}
	if _, err := s.AuditRecords(t.Context(), "small", client.AuditQuery{Limit: 1}, 0); err != nil {
		t.Error(err)
	}
	leave()
	for range searches {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	}
}
