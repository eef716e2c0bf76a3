//go:build linux || darwin

package daemon

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner"
)

// admitCommand is a session's [runner.Config.Admit].
func (d *daemon) admitCommand(
	ctx context.Context, caller devicelink.Caller, command *devicelink.Command,
) (runner.Observer, *devicelink.Error) {
	text := cmp.Or(command.Shell, plain.Shell(command.Argv))
	work := Entry{Caller: caller, Action: "run", What: text, Dir: command.Dir}
	d.mu.Lock()
	isAsked := d.settings.Ask.asksAboutCommand(command)
	d.mu.Unlock()
	question := work
	question.What = callersVariables(command) + text
	question.Stdin = string(command.Stdin)
	if command.OpenStdin {
		question.Why = "it can be given more input later"
	}
	if refusal := d.admit(ctx, question, true, isAsked); refusal != nil {
		return nil, refusal
	}
	d.journal.write(work)
	d.count(&d.commands, 1)
	// What is typed into a terminal has passwords in it.
	return &loggedCommand{daemon: d, work: work, logsStdin: command.Terminal == nil}, nil
}

// callersVariables can change what a command does, so the owner who approves it sees them.
func callersVariables(command *devicelink.Command) (assignments string) {
	for _, entry := range command.Env {
		if name, value, _ := strings.Cut(entry, "="); name != layout.EnvSession && name != layout.EnvSide {
			assignments += plain.Shell([]string{name}) + "=" + plain.Shell([]string{value}) + " "
		}
	}
	return assignments
}

// loggedCommand writes a command's input and its end to the owner's log.
type loggedCommand struct {
	daemon *daemon
	work   Entry

	mu        sync.Mutex
	logsStdin bool
	// pieces and size are of the input that has been logged.
	pieces, size int
}

// Write logs the start of an input that is text, since that may be the script that the command runs.
func (c *loggedCommand) Write(p []byte) (int, error) {
	const maxPieces = 64
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.logsStdin {
		return len(p), nil
	}
	entry := Entry{Caller: c.work.Caller, Action: "stdin", What: plain.Cut(string(p), maxEntryText-c.size)}
	c.pieces++
	c.size += len(p)
	switch {
	case bytes.IndexByte(p, 0) >= 0:
		entry.What, entry.Why, c.logsStdin = "", "it is not text, and is not logged", false
	case c.size >= maxEntryText || c.pieces >= maxPieces:
		entry.Why, c.logsStdin = "any more is not logged", false
	}
	c.daemon.journal.write(entry)
	return len(p), nil
}

func (c *loggedCommand) Ended(exit devicelink.Exit) {
	c.daemon.count(&c.daemon.commands, -1)
	entry := Entry{Caller: c.work.Caller, Action: "ended", What: plain.Cut(c.work.What, 80), Status: &exit.Code}
	if exit.Error != nil {
		entry.Why = exit.Error.Message
	}
	c.daemon.journal.write(entry)
}
