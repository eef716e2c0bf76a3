package console

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// perSource is how much a page reads of each kind of thing that a timeline has. It is the size of a page of execs.
const perSource = 50

// recordsOfWork selects the audit records that a session's page shows beside its turns and commands.
var recordsOfWork = []client.AuditQuery{{Verdict: client.VerdictDeny}, {Kind: "decision.file"}, {Kind: "approval"}}

// timeline is what has happened in a stretch of a session.
type timeline struct {
	*visit
	Session *client.Session
	Groups  []turnGroup
	// Older is the cursor of the stretch before it, or "".
	Older string
	// Withheld says that policy keeps a part of it from the visitor.
	Withheld bool
}

// turnGroup is a turn with what happened during it, in order. Turn is nil for what happened outside any.
type turnGroup struct {
	Turn    *client.Turn
	Entries []entry
	// Diff is nil unless the page has read what the turn changed.
	Diff *client.Diff
}

// entry is a command, or else an audit record.
type entry struct {
	Time   time.Time
	Exec   *client.Exec
	Record client.AuditRecord
	// Traffic is set for the record of a connection, and sums up those to the same host that follow it.
	Traffic *client.HostTraffic
}

// Label says what kind of thing a record is about.
func (e entry) Label() string {
	switch {
	case e.Record.Verdict == client.VerdictDeny:
		return "refused"
	case e.Record.Kind == "decision.file":
		return "file"
	}
	_, what, _ := strings.Cut(e.Record.Kind, ".")
	return strings.ReplaceAll(what, "_", " ")
}

// Summary returns that of a record, without the id of an approval, which would tell a person nothing.
func (e entry) Summary() string {
	text := summary(e.Record)
	if _, action, found := strings.Cut(text, ": "); found && strings.HasPrefix(e.Record.Kind, "approval.") {
		return "Approval of " + action
	}
	return text
}

// HasDiffs reports whether the visitor can see the session's changes now, without waking it.
func (t timeline) HasDiffs() bool {
	isUp := t.Session.State == client.SessionRunning || t.Session.Device != ""
	return isUp && t.May(string(policies.FileRead), t.Session.Scope, "")
}

// timelineReader gathers a timeline from sources that are each read newest first.
type timelineReader struct {
	v       *visit
	session *client.Session
	before  time.Time

	turns   []client.Turn
	entries []entry
	// horizon is the time from which on every source has been read whole.
	horizon time.Time
}

// timeline returns the latest stretch of a session before a cursor, with the audit records that some queries select.
func (c *Console) timeline(v *visit, s *client.Session, cursor string, records []client.AuditQuery) (timeline, error) {
	r := &timelineReader{v: v, session: s, before: time.Now().Add(time.Minute)} // another replica's clock may be ahead
	if cursor != "" {
		var err error
		r.before, err = time.Parse(time.RFC3339Nano, cursor)
		if err != nil {
			return timeline{}, fault.Invalid("%.40q is not a cursor", cursor)
		}
	}
	t := timeline{visit: v, Session: s}
	errs := []error{r.readTurns()}
	if v.May(string(policies.ExecRead), s.Scope, "") {
		errs = append(errs, r.readExecs())
	} else {
		t.Withheld = true
	}
	for _, query := range records {
		errs = append(errs, r.readRecords(query))
	}
	for _, err := range errs {
		if unlessRefused(err) != nil {
			return t, err
		}
		t.Withheld = t.Withheld || err != nil
	}
	t.Groups = r.groups()
	if !r.horizon.IsZero() {
		t.Older = r.horizon.UTC().Format(time.RFC3339Nano)
	}
	return t, nil
}

// cutAt notes that a source has more from before a time.
func (r *timelineReader) cutAt(oldest time.Time) {
	if oldest.After(r.horizon) {
		r.horizon = oldest
	}
}

func (r *timelineReader) readTurns() (err error) {
	v := r.v
	r.turns, err = v.console.Sessions.Turns(v.ctx(), v.Who, r.session.ID, ids.At(ids.Turn, r.before), perSource)
	if len(r.turns) == perSource {
		r.cutAt(r.turns[perSource-1].CreatedAt)
	}
	return err
}

func (r *timelineReader) readExecs() error {
	v := r.v
	page, err := v.console.Execs.List(v.ctx(), v.Who, r.session.ID, ids.At(ids.Exec, r.before))
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(page.Execs) {
		r.entries = append(r.entries, entry{Time: e.CreatedAt, Exec: &e})
	}
	if oldest, hasMore := ids.TimeOf(page.Next); hasMore {
		r.cutAt(oldest)
	}
	return nil
}

func (r *timelineReader) readRecords(query client.AuditQuery) error {
	v := r.v
	query.Scope, query.SessionID, query.Limit = r.session.Scope, r.session.ID, perSource
	query.Since, query.Until = r.session.CreatedAt.Add(-time.Minute), r.before
	page, err := v.console.Admin.ListAudit(v.ctx(), v.Who, query)
	if err != nil {
		return err
	}
	for _, record := range slices.Backward(page.Records) {
		isKnown := slices.ContainsFunc(r.entries, func(e entry) bool { return e.Record.ID == record.ID })
		if !isKnown && record.Verdict != client.VerdictAsk { // a question has its own record
			r.entries = append(r.entries, entry{Time: record.Time, Record: record})
		}
	}
	if page.Next != "" && len(page.Records) > 0 {
		r.cutAt(page.Records[len(page.Records)-1].Time)
	}
	return nil
}

// groups puts what lies within the stretch in order, under its turns.
func (r *timelineReader) groups() (groups []turnGroup) {
	turns := slices.DeleteFunc(r.turns, func(turn client.Turn) bool { return !turn.CreatedAt.Before(r.before) })
	slices.Reverse(turns)
	beginTurnsUpTo := func(at time.Time) {
		for ; len(turns) > 0 && !turns[0].CreatedAt.After(at); turns = turns[1:] {
			groups = append(groups, turnGroup{Turn: &turns[0]})
		}
	}
	slices.SortStableFunc(r.entries, func(a, b entry) int { return a.Time.Compare(b.Time) })
	for _, e := range r.entries {
		if e.Time.Before(r.horizon) || !e.Time.Before(r.before) {
			continue
		}
		beginTurnsUpTo(e.Time)
		if len(groups) == 0 || !groups[len(groups)-1].holds(e) {
			groups = append(groups, turnGroup{})
		}
		groups[len(groups)-1].add(e)
	}
	beginTurnsUpTo(r.before)
	return slices.DeleteFunc(groups, func(g turnGroup) bool { return len(g.Entries) == 0 && g.Turn.CreatedAt.Before(r.horizon) })
}

// HasFileCalls reports whether the file API was called.
func (g turnGroup) HasFileCalls() bool {
	return slices.ContainsFunc(g.Entries, func(e entry) bool { return e.Record.Kind == "decision.file" })
}

func (g *turnGroup) holds(e entry) bool {
	return g.Turn == nil || g.Turn.EndedAt == nil || !e.Time.After(*g.Turn.EndedAt)
}

func (g *turnGroup) add(e entry) {
	var payload struct{ Details client.ClosedConnection }
	if e.Record.Kind != client.KindConnectionClosed || e.Record.Erased() || json.Unmarshal(e.Record.Payload, &payload) != nil {
		g.Entries = append(g.Entries, e)
		return
	}
	closed := payload.Details
	var last *client.HostTraffic
	if len(g.Entries) > 0 {
		last = g.Entries[len(g.Entries)-1].Traffic
	}
	if last == nil || last.Host != closed.Host || last.Port != closed.Port {
		last = &client.HostTraffic{}
		e.Traffic = last
		g.Entries = append(g.Entries, e)
	}
	*last = audit.WithConnection(*last, closed)
}
