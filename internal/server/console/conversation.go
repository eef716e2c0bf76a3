package console

import (
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/audit"
)

// Bounds on one page of a conversation.
const maxSessionsShown, maxDiffsShown = 10, 20

// recordsOfConversation selects the audit records that a conversation's page shows.
var recordsOfConversation = slices.Concat(recordsOfWork,
	[]client.AuditQuery{{Kind: "session"}, {Kind: "turn.undone"}, {Kind: client.KindConnectionClosed}})

// conversation shows all that the conversation of a session has done, in order of time. It does not keep itself fresh, since
// reading a session's changes counts as work in it, which would keep it from ever becoming idle.
func (c *Console) conversation(v *visit) error {
	s, err := c.namedSession(v)
	if err != nil {
		return err
	}
	sessions, err := c.sessionsLike(v, s)
	if err != nil {
		return err
	}
	if latest := sessions[0]; latest.ID != s.ID { // only that can be live, and its replica must serve the page
		return v.redirect(link("sessions/"+latest.ID+"/conversation", "session", v.Query("session"), "before", v.Query("before")))
	}
	data := struct {
		*client.Session
		Timelines []timeline
		Traffic   *client.Traffic
		// Earlier is the page before this one, or "".
		Earlier string
	}{Session: s}
	data.Timelines, data.Earlier, err = c.timelines(v, sessions)
	if err != nil {
		return err
	}
	data.Traffic, err = c.traffic(v, data.Timelines)
	if unlessRefused(err) != nil {
		return err
	}
	return show(v, "conversation", "Conversation", data)
}

// sessionsLike returns the latest sessions of a session's conversation, newest first.
func (c *Console) sessionsLike(v *visit, s *client.Session) ([]client.Session, error) {
	if s.Conversation == "" {
		return []client.Session{*s}, nil
	}
	page, err := c.Sessions.List(v.ctx(), v.Who, client.SessionQuery{Scope: s.Scope, Conversation: s.Conversation, All: true})
	if err != nil {
		return nil, err
	}
	sessions := slices.DeleteFunc(page.Sessions, func(other client.Session) bool { return other.Scope != s.Scope })
	if len(sessions) == 0 {
		sessions = append(sessions, *s)
	}
	return sessions, nil
}

// timelines returns a page's worth, oldest first, and the address of the page before.
func (c *Console) timelines(v *visit, sessions []client.Session) (timelines []timeline, earlier string, _ error) {
	if first := slices.IndexFunc(sessions, func(s client.Session) bool { return s.ID == v.Query("session") }); first > 0 {
		sessions = sessions[first:]
	}
	cursor := v.Query("before")
	diffsLeft := maxDiffsShown
	for i := range sessions {
		s := &sessions[i]
		if i == maxSessionsShown {
			earlier = v.With("session", s.ID, "before", "")
			break
		}
		t, err := c.timeline(v, s, cursor, recordsOfConversation)
		if err != nil {
			return nil, "", err
		}
		diffsLeft -= c.addDiffs(t, diffsLeft)
		timelines = append(timelines, t)
		if t.Older != "" {
			earlier = v.With("session", s.ID, "before", t.Older)
			break
		}
		cursor = ""
	}
	slices.Reverse(timelines)
	return timelines, earlier, nil
}

// addDiffs reads what up to limit of the latest turns have changed, and returns how many it has asked about. A turn whose
// changes it could not read keeps its link to them, which says why.
func (c *Console) addDiffs(t timeline, limit int) (asked int) {
	if !t.HasDiffs() {
		return 0
	}
	for i := len(t.Groups) - 1; i >= 0 && asked < limit; i-- {
		g := &t.Groups[i]
		if g.Turn == nil {
			continue
		}
		asked++
		diff, err := c.Files.Diff(t.ctx(), t.Who, t.Session.ID, client.DiffQuery{ID: g.Turn.ID})
		if err != nil && client.CodeOf(err) != client.CodeSnapshotNotFound {
			break
		}
		g.Diff = diff
	}
	return asked
}

// traffic sums up that of the sessions on a page. A conversation's name would also find its namesakes in the scopes beneath.
func (c *Console) traffic(v *visit, timelines []timeline) (*client.Traffic, error) {
	all := &client.Traffic{}
	for _, t := range timelines {
		own, err := c.Admin.AuditTraffic(v.ctx(), v.Who, client.AuditQuery{Scope: t.Session.Scope, SessionID: t.Session.ID})
		if err != nil {
			return nil, err
		}
		all.Truncated = all.Truncated || own.Truncated
		all.Hosts = append(all.Hosts, own.Hosts...)
	}
	all.Hosts = audit.ByHost(all.Hosts)
	return all, nil
}
