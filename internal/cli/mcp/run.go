package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
)

const (
	// Of a long stream, a model is shown so many bytes of the start and of the end.
	headBytes, tailBytes = 4 << 10, 12 << 10
	// defaultWait is within the minute after which most clients give up on a call.
	defaultWait, maxWait, defaultTimeout = 45, 600, 600
)

type runInput struct {
	Command string `json:"command" jsonschema:"Shell text."`
	Cwd     string `json:"cwd,omitempty" jsonschema:"The folder to run in."`
	Stdin   string `json:"stdin,omitempty"`
	Timeout uint32 `json:"timeoutSeconds,omitempty" jsonschema:"Kill it after this long. The default is 600."`
	Wait    uint32 `json:"waitSeconds,omitempty" jsonschema:"Answer after this long, and leave it going. The default is 45; give 1 for a server."`
}

type waitInput struct {
	ID   string `json:"id" jsonschema:"As run gave it."`
	Wait uint32 `json:"waitSeconds,omitempty" jsonschema:"The default is 45."`
	Kill bool   `json:"kill,omitempty" jsonschema:"Kill it, and all that it started."`
}

func run(ctx context.Context, at Place, in runInput) (string, error) {
	timeout := client.Duration(cmp.Or(in.Timeout, defaultTimeout)) * client.Duration(time.Second)
	e, err := at.Client.Exec(ctx, at.SessionID, client.ExecRequest{
		Command: in.Command,
		Cwd:     in.Cwd,
		Stdin:   in.Stdin,
		Timeout: timeout,
		Detach:  true,
	})
	if err != nil {
		return "", err
	}
	text, err := await(ctx, at, e.ID, in.Wait)
	switch {
	case e.RolledBack:
		text = "The session's sandbox was lost. Its processes are gone, and its latest changes to files may be too.\n" + text
	case e.Woken:
		text = "The session had been paused. Its files are there, but its earlier processes and /tmp are gone.\n" + text
	}
	if ctx.Err() != nil { // the model never learns its id
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = at.Client.Signal(last, e.ID, "KILL")
	}
	return text, err
}

func wait(ctx context.Context, at Place, in waitInput) (string, error) {
	e, err := at.Client.ExecStatus(ctx, in.ID, 0)
	if err != nil {
		return "", err
	}
	if e.SessionID != at.SessionID && at.SessionID != client.OwnSession {
		return "", errors.New("that command is not of this session")
	}
	if in.Kill && !e.Ended() {
		if err := at.Client.Signal(ctx, e.ID, "KILL"); err != nil && client.CodeOf(err) != client.CodeExecEnded {
			return "", err
		}
	}
	return await(ctx, at, e.ID, in.Wait)
}

// await words a command once it has ended, or as it is after some seconds. A status other than 0 is no error.
func await(ctx context.Context, at Place, id string, seconds uint32) (string, error) {
	e, err := at.Client.ExecStatus(ctx, id, time.Duration(min(cmp.Or(seconds, defaultWait), maxWait))*time.Second)
	if err != nil {
		return fmt.Sprintf("The command may still be running, with the id %s.", id), err
	}
	var parts []string
	switch {
	case e.ApprovalID != "":
		parts = append(parts,
			fmt.Sprintf("It has not run: a person must first answer the approval %s. Tell the user, and call wait with the id %s.", e.ApprovalID, id))
	case !e.Ended():
		parts = append(parts,
			strings.Replace(fmt.Sprintf("It is still %s (%s). Call wait with the id %s.", e.State, e.WaitingFor, id),
				" ()", "", 1))
	case e.ExitCode != nil:
		parts = append(parts, fmt.Sprint("Exit status ", *e.ExitCode))
	}
	cut := e.Truncated && !e.Replaced // replacing bytes changes a text's length too
	if text := excerpt(ctx, at, id, client.Stdout, e.Stdout, e.StdoutBytes, cut); text != "" {
		parts = append(parts, "stdout:\n"+text)
	}
	if text := excerpt(ctx, at, id, client.Stderr, e.Stderr, e.StderrBytes, cut); text != "" {
		parts = append(parts, "stderr:\n"+text)
	}
	for _, r := range e.Refusals {
		parts = append(parts,
			fmt.Sprintf("A connection to %s:%d was refused: %s [%s]. Work without it, or ask the user to have it allowed.",
				r.Host, r.Port, r.Reason, r.Code))
	}
	for _, o := range e.Outages {
		parts = append(parts, fmt.Sprintf("A connection that was allowed has failed: %s [%s].", o.Reason, o.Code))
	}
	if e.Error != nil {
		return strings.Join(parts, "\n"), e.Error
	}
	return strings.Join(parts, "\n"), nil
}

var colours = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)

// excerpt returns a stream of size bytes, whose start is known, or if it is long both of its ends.
func excerpt(ctx context.Context, at Place, id string, stream client.Stream, start string, size int64, cut bool) string {
	if cut && size <= headBytes+tailBytes && int64(len(start)) < size {
		start += fmt.Sprintf("\n[%d bytes were not kept.]", size-int64(len(start)))
	} else if size > headBytes+tailBytes {
		end := &limited{room: tailBytes}
		left := "are left out"
		// As past the profile's cap.
		if at.Client.CopyOutput(ctx, end, id, client.OutputQuery{Stream: stream, Offset: size - tailBytes}) != nil {
			left += ", and so is the end, which was not kept"
		}
		start = start[:min(len(start), headBytes)]
		start += fmt.Sprintf("\n[%d bytes %s. To see more, send the output to a file, and search or read that.]\n%s",
			size-int64(len(start)+end.kept.Len()), left, end.kept.Bytes())
	}
	return strings.TrimRight(colours.ReplaceAllString(start, ""), "\n")
}

type limited struct {
	kept bytes.Buffer
	room int
}

func (l *limited) Write(p []byte) (int, error) {
	l.kept.Write(p[:min(len(p), l.room-l.kept.Len())])
	return len(p), nil
}
