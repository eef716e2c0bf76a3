package console

import (
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

func (c *Console) sessions(v *visit) error {
	found, err := c.Sessions.List(v.ctx(), v.Who, client.SessionQuery{
		Scope:        v.Query("scope"),
		Conversation: v.Query("conversation"),
		All:          v.Query("all") != "",
		Cursor:       v.Query("cursor"),
	})
	if err != nil {
		return err
	}
	v.refreshEvery = 5 * time.Second
	return show(v, "sessions", "Sessions", found)
}

// namedSession returns the one in the path.
func (c *Console) namedSession(v *visit) (*client.Session, error) {
	return c.Sessions.Get(v.ctx(), v.Who, v.id(), 0)
}

func (c *Console) session(v *visit) error {
	s, err := c.namedSession(v)
	if err != nil {
		return err
	}
	data := struct {
		timeline
		MayWatch bool
	}{timeline{visit: v, Session: s}, v.May(string(policies.ExecRead), s.Scope, "")}
	if data.MayWatch {
		data.timeline, err = c.timeline(v, s, v.Query("before"), recordsOfWork)
		slices.Reverse(data.Groups) // what happens now comes first
	}
	if err != nil {
		return err
	}
	if s.State != client.SessionEnded {
		v.refreshEvery = 2 * time.Second
	}
	return show(v, "session", "Session", data)
}

func (*Console) newSessionPage(v *visit) error {
	v.values.Set("scope", string(v.Who.Home()))
	v.prefill("scope")
	v.values.Set("source", v.Query("from"))
	title := "New session"
	if ids.PrefixOf(v.Query("from")) == ids.Session {
		title = "Fork a session"
	}
	return show(v, "session-form", title, struct{}{})
}

func (c *Console) openSession(v *visit) (outcome, error) {
	req := client.SessionRequest{Scope: v.field("scope"), Profile: v.field("profile"), From: v.field("source"), Wait: new(client.Duration(time.Second))}
	if _, err := scope.Parse(req.Scope); err != nil {
		return outcome{}, inField("scope", fault.Invalid("%v", err))
	}
	if v.field("persistent") != "" {
		req.Persistent = new(true)
	}
	s, err := c.Sessions.Open(v.ctx(), v.Who, req)
	if err != nil {
		return outcome{}, err
	}
	if s.From != "" {
		return done(link("sessions/"+s.ID), "Opened this session, with a copy of the files of %s.", s.From)
	}
	return done(link("sessions/"+s.ID), "Opened this session.")
}

func (c *Console) confirmEnd(v *visit) error {
	s, err := c.namedSession(v)
	if err != nil {
		return err
	}
	asks := confirmation{Verb: "End", What: "the session in " + s.Scope, Back: link("sessions/" + s.ID)}
	switch {
	case s.FilesKeptUntil != nil:
		asks.Verb, asks.What = "Delete", "the files of the session in "+s.Scope
		asks.Effect = "The session has ended. No new one can then start from its files."
		asks.Was = string(client.SessionEnded)
	case s.State == client.SessionEnded:
		return v.redirect(asks.Back)
	case s.RunMode == client.ModeDevice:
		asks.Effect = "All its processes end. Its files stay on the device."
	default:
		asks.Effect = "All its processes end. Its sandbox is removed, and its files and snapshots are deleted."
	}
	return confirm(v, asks)
}

func (c *Console) endSession(v *visit) (outcome, error) {
	s, err := c.namedSession(v)
	if err != nil {
		return outcome{}, err
	}
	page := link("sessions/" + s.ID)
	deletesKeptFiles := v.field("was") == string(client.SessionEnded)
	switch {
	case deletesKeptFiles && s.FilesKeptUntil == nil:
		return nothingToDo(page, "Its files were gone already.")
	case !deletesKeptFiles && s.State == client.SessionEnded:
		return nothingToDo(page, "The session had ended already (%s).", s.EndReason)
	}
	if _, err := c.Sessions.End(v.ctx(), v.Who, s.ID, client.EndRequested); err != nil {
		return outcome{}, err
	}
	if deletesKeptFiles {
		return done(page, "Deleted its files.")
	}
	return done(page, "The session has ended.")
}

func (c *Console) pauseSession(v *visit) (outcome, error) {
	s, err := c.namedSession(v)
	if err != nil {
		return outcome{}, err
	}
	if s.State == client.SessionPaused {
		return nothingToDo(v.from(), "The session was paused already.")
	}
	_, err = c.Sessions.Pause(v.ctx(), v.Who, s.ID)
	if err != nil {
		return outcome{}, err
	}
	return done(v.from(), "The session is paused.")
}

func (c *Console) resumeSession(v *visit) (outcome, error) {
	was, err := c.namedSession(v)
	if err != nil {
		return outcome{}, err
	}
	if was.State == client.SessionRunning || was.State == client.SessionStarting {
		return nothingToDo(v.from(), "The session was awake already.")
	}
	s, err := c.Sessions.Resume(v.ctx(), v.Who, was.ID)
	switch {
	case err != nil:
		return outcome{}, err
	case s.State == client.SessionStarting:
		return done(v.from(), "The session is starting again.")
	case was.ProcessesKeptUntil == nil:
		return done(v.from(), "The session runs again, with its files. Its earlier processes are gone.")
	}
	return done(v.from(), "The session runs again.")
}
