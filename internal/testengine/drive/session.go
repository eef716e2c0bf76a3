package drive

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

// endsWithin bounds a command, so that a test that has failed ends.
const endsWithin = 5 * time.Minute

// Session is a session as one caller uses it.
type Session struct {
	*testing.T
	ID string
	// View is the session as it was when the test got it.
	View   *client.Session
	Client *client.Client
}

// Open opens a session in a scope.
func Open(t *testing.T, c *client.Client, scope string) Session {
	t.Helper()
	return OpenWith(t, c, client.SessionRequest{Scope: scope})
}

// OpenWith opens a session as requested.
func OpenWith(t *testing.T, c *client.Client, req client.SessionRequest) Session {
	t.Helper()
	view := expect.Got(c.OpenSession(t.Context(), req))(t)
	return Session{t, view.ID, view, c}
}

// InChat begins a turn in a conversation, and returns it with its session, which may still be starting.
func InChat(t *testing.T, c *client.Client, scope, conversation string) (*client.Turn, Session) {
	t.Helper()
	turn := expect.Got(c.BeginTurn(t.Context(), client.TurnRequest{Scope: scope, Conversation: conversation}))(t)
	view := expect.Got(c.Session(t.Context(), turn.SessionID, 0))(t)
	return turn, Session{t, view.ID, view, c}
}

// InTurn begins a turn in the conversation "c", and returns it with its session once that has started.
func InTurn(t *testing.T, c *client.Client, scope string) (*client.Turn, Session) {
	t.Helper()
	turn, s := InChat(t, c, scope, "c")
	s.View = expect.Got(c.Session(t.Context(), s.ID, endsWithin))(t)
	return turn, s
}

// Now returns the session as it is now.
func (s Session) Now() *client.Session {
	s.Helper()
	return expect.Got(s.Client.Session(s.Context(), s.ID, 0))(s.T)
}

// Pause pauses the session, and returns it.
func (s Session) Pause() *client.Session {
	s.Helper()
	return expect.Got(s.Client.PauseSession(s.Context(), s.ID))(s.T)
}

// Resume resumes the session, and returns it.
func (s Session) Resume() *client.Session {
	s.Helper()
	return expect.Got(s.Client.ResumeSession(s.Context(), s.ID))(s.T)
}

// Await waits until the session has a state, and if that is paused until its processes are gone. It returns the session.
func (s Session) Await(state client.SessionState) (now *client.Session) {
	s.Helper()
	retry := backoff.New(time.Millisecond, time.Second) // on a fake clock, the wait may be for minutes
	expect.Eventually(s, "the session is "+string(state), func() bool {
		retry.Wait(s.Context())
		now = s.Now()
		return now.State == state && now.ProcessesKeptUntil == nil
	})
	return now
}

// Fork opens a session in the same scope, from this one.
func (s Session) Fork() Session {
	s.Helper()
	return OpenWith(s.T, s.Client, client.SessionRequest{Scope: s.View.Scope, From: s.ID, Wait: new(client.Duration(time.Minute))})
}

// End ends the session.
func (s Session) End() {
	s.Helper()
	expect.Got(s.Client.EndSession(s.Context(), s.ID))(s.T)
}

// Exec runs a command, which must be accepted.
func (s Session) Exec(req client.ExecRequest) *client.Exec {
	s.Helper()
	return expect.Got(s.Client.Exec(s.Context(), s.ID, req))(s.T)
}

// Try runs shell text, and returns its refusal.
func (s Session) Try(command string) error {
	return expect.Failure(s.Client.Exec(s.Context(), s.ID, client.ExecRequest{Command: command}))
}

// Sh runs shell text, which must succeed, and returns its output without the space around it.
func (s Session) Sh(command string) string {
	s.Helper()
	return s.ShOn(client.SideExec, command)
}

// ShOn is Sh on either side.
func (s Session) ShOn(side client.Side, command string) string {
	s.Helper()
	e := s.Exec(client.ExecRequest{Command: command, Side: side, Timeout: client.Duration(endsWithin)})
	if e.ExitCode == nil || *e.ExitCode != 0 {
		s.Fatalf("%s: %s %v\n%s%s", command, e.EndReason, e.Error, e.Stdout, e.Stderr)
	}
	return strings.TrimSpace(e.Stdout)
}

// Started detaches a command, waits until it has printed something, and returns its id.
func (s Session) Started(req client.ExecRequest) string {
	s.Helper()
	req.Detach = true
	id := s.Exec(req).ID
	expect.Eventually(s, "the command prints", func() bool { return s.Status(id).StdoutBytes > 0 })
	return id
}

// Start is Started for shell text.
func (s Session) Start(command string) string {
	s.Helper()
	return s.Started(client.ExecRequest{Command: command})
}

// Status returns an exec as it is now.
func (s Session) Status(id string) *client.Exec {
	s.Helper()
	return expect.Got(s.Client.ExecStatus(s.Context(), id, 0))(s.T)
}

// Wait returns an exec once it has ended.
func (s Session) Wait(id string) *client.Exec {
	s.Helper()
	return expect.Got(s.Client.ExecStatus(s.Context(), id, endsWithin))(s.T)
}

// Follow reads one of an exec's streams from an offset to its end.
func (s Session) Follow(id string, stream client.Stream, offset int64) (string, error) {
	var out strings.Builder
	err := s.Client.CopyOutput(s.Context(), &out, id, client.OutputQuery{Stream: stream, Offset: offset, Follow: true})
	return out.String(), err
}

// Asks starts a command, which must wait for a person.
func (s Session) Asks(req client.ExecRequest) *client.Exec {
	s.Helper()
	req.Detach = true
	e := s.Exec(req)
	if e.State != client.ExecPending || e.WaitingFor != client.CodeApprovalPending || e.ApprovalID == "" {
		s.Fatalf("it does not wait: %+v", e)
	}
	return e
}

// Files returns the exec side's files.
func (s Session) Files() client.Files { return s.Client.Files(s.ID, client.SideExec) }

// Put writes a file that can be executed.
func (s Session) Put(path, text string) {
	s.Helper()
	expect.Got(s.Files().Write(s.Context(), path, 0o755, strings.NewReader(text)))(s.T)
}

// Fails runs shell text, which must fail. All that it printed is in Stdout.
func (s Session) Fails(command string) *client.Exec {
	s.Helper()
	e := s.Exec(client.ExecRequest{Command: "exec 2>&1; " + command, Timeout: client.Duration(endsWithin)})
	if e.EndReason != client.EndExited || *e.ExitCode == 0 {
		s.Fatalf("%s: ended with %s, and did not fail:\n%s", command, e.EndReason, e.Stdout)
	}
	return e
}

// Blocked runs shell text, which must fail because the gate refused it, with a decision that is in the audit log. It
// returns what the command printed.
func (s Session) Blocked(code client.Code, command string) string {
	s.Helper()
	e := s.Fails(command)
	i := slices.IndexFunc(e.Refusals, func(r client.ConnectionError) bool { return r.Code == code })
	if i < 0 || len(e.Outages) > 0 {
		s.Errorf("%s: got %+v, want the refusal %s:\n%s", command, e.Connections, code, e.Stdout)
		return e.Stdout
	}
	decision := e.Refusals[i].DecisionID
	records := expect.Got(s.Client.Audit(s.Context(), client.AuditQuery{ID: decision}))(s.T).Records
	if len(records) != 1 || records[0].Verdict != client.VerdictDeny {
		s.Errorf("%s: the decision %q is not a denial in the audit log", command, decision)
	}
	return e.Stdout
}

// Outage runs shell text, which must fail with an outage and no refusal, and returns its reason.
func (s Session) Outage(code client.Code, command string) string {
	s.Helper()
	e := s.Fails(command)
	if len(e.Outages) != 1 || e.Outages[0].Code != code || len(e.Refusals) > 0 {
		s.Fatalf("%s: got %+v, want the outage %s:\n%s", command, e.Connections, code, e.Stdout)
	}
	return e.Outages[0].Reason
}
