package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Side is one of a session's two halves: the agent's own process, or its commands. In sandbox mode both sides are one
// container.
type Side string

// The sides.
const (
	// SideExec is where the agent's commands run.
	SideExec Side = "exec"
	// SideAgent is where the agent's own process runs.
	SideAgent Side = "agent"
)

// User is who a command in a sandbox runs as.
type User string

// The users.
const (
	// UserAgent is the default. On a device it is the user who started the runner.
	UserAgent User = "agent"
	// UserRoot is only for the exec side of a profile that has root.
	UserRoot User = "root"
)

// Stream is one of an exec's two outputs.
type Stream string

// The output streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct {
	Rows uint16 `json:"rows" maximum:"65535"`
	Cols uint16 `json:"cols" maximum:"65535"`
}

// ExecRequest asks for one command. Exactly one of Command and Argv is set.
type ExecRequest struct {
	Command        string            `json:"command,omitempty" doc:"Shell text, run by bash if the image has it, else by sh."`
	Argv           []string          `json:"argv,omitempty" doc:"A program and its arguments, run with no shell."`
	TurnID         string            `json:"turnId,omitempty" maxLength:"64"`
	Side           Side              `json:"side,omitempty" enum:"exec,agent"`
	Device         string            `json:"device,omitempty" maxLength:"64" doc:"Run on this device in the session's scope, and not on the exec side."`
	Cwd            string            `json:"cwd,omitempty" maxLength:"4096" doc:"Absolute, or relative to the work directory."`
	Env            map[string]string `json:"env,omitempty"`
	User           User              `json:"user,omitempty" enum:"agent,root" doc:"Root needs a profile that has root."`
	Stdin          string            `json:"stdin,omitempty" doc:"The first input; end of file follows unless openStdin is set."`
	OpenStdin      bool              `json:"openStdin,omitempty" doc:"Keep stdin open for later writes."`
	Terminal       *TerminalSize     `json:"terminal,omitempty" doc:"Run on a PTY of this size; all output is then stdout."`
	Timeout        Duration          `json:"timeout,omitempty"`
	Detach         bool              `json:"detach,omitempty" doc:"Answer at once, without waiting for the end."`
	Attach         bool              `json:"attach,omitempty" doc:"Answer at once, hold back output past the cap until the caller reads it, and kill the command if the caller stays away."`
	IdempotencyKey string            `json:"idempotencyKey,omitempty" maxLength:"256"`
}

// ExecState is where an exec is in its life. It only moves forward.
type ExecState string

// The states of an exec.
const (
	ExecPending ExecState = "pending"
	ExecRunning ExecState = "running"
	ExecExited  ExecState = "exited"
	// ExecLost means that no status will ever be known: the runner died, or never got the command.
	ExecLost ExecState = "lost"
)

// Exec is one command, with its state and its result.
type Exec struct {
	ID          string    `json:"id"`
	SessionID   string    `json:"sessionId"`
	TurnID      string    `json:"turnId" doc:"Empty for a command of the profile's onStart."`
	Side        Side      `json:"side"`
	Device      string    `json:"device,omitempty" doc:"As the request named it."`
	Command     string    `json:"command,omitempty"`
	Argv        []string  `json:"argv,omitempty"`
	Cwd         string    `json:"cwd,omitempty" doc:"As the request gave it."`
	User        User      `json:"user,omitempty" doc:"As the request gave it."`
	Terminal    bool      `json:"terminal,omitempty"`
	State       ExecState `json:"state" enum:"pending,running,exited,lost"`
	WaitingFor  Code      `json:"waitingFor,omitempty"`
	ApprovalID  string    `json:"approvalId,omitempty" doc:"The approval that it is waiting for."`
	EndReason   Code      `json:"endReason,omitempty"`
	ExitCode    *int      `json:"exitCode,omitempty" doc:"The command's status, or 128+N for signal N."`
	Signal      string    `json:"signal,omitempty"`
	Error       *Problem  `json:"error,omitempty" doc:"Why it could not start, or why it was stopped."`
	Stdout      string    `json:"stdout" doc:"The first 1 MiB, as text."`
	Stderr      string    `json:"stderr" doc:"The first 1 MiB, as text."`
	StdoutBytes int64     `json:"stdoutBytes"`
	StderrBytes int64     `json:"stderrBytes"`
	Truncated   bool      `json:"truncated" doc:"The command wrote more than stdout and stderr hold."`
	Replaced    bool      `json:"replaced,omitempty" doc:"Bytes that are not UTF-8 were replaced; the output route has the exact ones."`
	Woken       bool      `json:"woken,omitempty" doc:"It is the first command since its session was woken. Its earlier processes are gone."`
	RolledBack  bool      `json:"rolledBack,omitempty" doc:"With woken: its sandbox was lost, and so is what it wrote after its last save."`
	Connections
	CreatedAt time.Time  `json:"createdAt"`
	EndedAt   *time.Time `json:"endedAt,omitempty"`
}

// Ended reports whether e has reached a final state.
func (e *Exec) Ended() bool { return e.State == ExecExited || e.State == ExecLost }

// ExecPage is one page of a session's execs, without their output.
type ExecPage struct {
	Execs []Exec `json:"execs"`
	Next  string `json:"next,omitempty" doc:"The cursor of the next page."`
}

// Execs returns one page of a session's execs, newest first. The cursor is the Next of the previous page, or empty for
// the first page.
func (c *Client) Execs(ctx context.Context, sessionID, cursor string) (*ExecPage, error) {
	return call[ExecPage](ctx, c, request{
		method: http.MethodGet,
		path:   pathOf("sessions", sessionID, "execs"),
		query:  url.Values{"cursor": {cursor}},
	})
}

// StdinResult acknowledges input.
type StdinResult struct {
	Offset int64 `json:"offset" doc:"How many bytes of stdin the command has been given."`
}

// SignalRequest names a signal, such as INT or SIGTERM. KILL ends the command's whole process tree. Any other signal
// goes to the command's process group.
type SignalRequest struct {
	Signal string `json:"signal" maxLength:"16"`
}

// TruncatedTrailer is the HTTP trailer that says that an output stream ended early, because the
// rest was not kept.
const TruncatedTrailer = "Remit-Truncated"

// Exec runs a command in a session. It waits for the command's end, unless the request sets Detach or Attach. A command
// that fails is no error: see [Exec.ExitCode] and [Exec.Error].
func (c *Client) Exec(ctx context.Context, sessionID string, req ExecRequest) (*Exec, error) {
	return send[Exec](ctx, c, pathOf("sessions", sessionID, "execs"), req)
}

// ExecStatus returns an exec. If the exec has not ended, the broker first waits up to wait for its end.
func (c *Client) ExecStatus(ctx context.Context, id string, wait time.Duration) (*Exec, error) {
	return call[Exec](ctx, c, request{method: http.MethodGet, path: pathOf("execs", id), query: waitQuery(wait)})
}

// OutputQuery selects a part of an exec's output.
type OutputQuery struct {
	Stream Stream
	Offset int64
	// Follow keeps copying until the exec ends, instead of stopping after the output so far.
	Follow bool
}

// CopyOutput copies the exact bytes of one output stream to w. It returns [ErrTruncated] if it had to stop because the
// broker has not kept the rest.
func (c *Client) CopyOutput(ctx context.Context, w io.Writer, id string, q OutputQuery) error {
	resp, err := c.do(ctx, request{method: http.MethodGet, path: pathOf("execs", id, "output"), query: url.Values{
		"stream": {string(q.Stream)},
		"offset": {strconv.FormatInt(q.Offset, 10)},
		"follow": {strconv.FormatBool(q.Follow)},
	}})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(w, resp.Body); err != nil {
		return err
	}
	if resp.Trailer.Get(TruncatedTrailer) == "true" {
		return ErrTruncated
	}
	return nil
}

// WriteStdin writes r to the command's stdin, starting at offset, and then closes stdin if eof is set. The broker skips
// the bytes that the command already has, so a retry is safe. A negative offset appends.
func (c *Client) WriteStdin(ctx context.Context, id string, offset int64, r io.Reader, eof bool) (*StdinResult, error) {
	return call[StdinResult](ctx, c, request{
		method: http.MethodPost, path: pathOf("execs", id, "stdin"), body: r, contentType: octetStream,
		query: url.Values{"offset": {strconv.FormatInt(offset, 10)}, "eof": {flag(eof)}},
	})
}

// Signal sends a signal to a running command. [SignalRequest] says how signals are named.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	_, err := send[struct{}](ctx, c, pathOf("execs", id, "signal"), SignalRequest{Signal: signal})
	return err
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, id string, size TerminalSize) error {
	_, err := send[struct{}](ctx, c, pathOf("execs", id, "resize"), size)
	return err
}
