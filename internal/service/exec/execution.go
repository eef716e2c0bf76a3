package exec

import (
	"context"
	"io"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/store"
)

// execution is an exec as its callers use it. It is a [*run] or an [*ended].
type execution interface {
	currentRow() store.Exec
	// view returns the exec as the API shows it, without the text of its output.
	view() *client.Exec
	awaitEnd(ctx context.Context) error
	// read returns a reader of the streams in from. One that does not follow stops at what there is now.
	read(from map[client.Stream]int64, follow bool) (*Reader, error)
	// write gives the command input, and returns how much it has had in all.
	write(ctx context.Context, call devicelink.Stdin, input io.Reader) (int64, error)
	signal(ctx context.Context, name string) error
	resize(ctx context.Context, size devicelink.TerminalSize) error
}

// ended is an exec that has ended, as the store has it.
type ended struct {
	service *Service
	row     store.Exec
	output  *output
}

func (s *Service) newEnded(row store.Exec) *ended {
	o := s.newOutput(row, 0, 0)
	o.resumeAt(row.Outcome.Bytes)
	o.complete()
	return &ended{service: s, row: row, output: o}
}

func (e *ended) currentRow() store.Exec { return e.row }

func (e *ended) view() *client.Exec { return storedView(e.row) }

func (*ended) awaitEnd(context.Context) error { return nil }

func (e *ended) read(from map[client.Stream]int64, follow bool) (*Reader, error) {
	if !follow {
		return e.output.snapshot(from), nil
	}
	return e.output.follow(from, func() {
		if e.row.Request.Attach { // what was sent to the reader may not have arrived
			e.service.inUse.expect(e.row.ID, callerWait)
		}
	})
}

func (e *ended) write(context.Context, devicelink.Stdin, io.Reader) (int64, error) {
	return 0, errEnded(e.row.ID)
}

func (e *ended) signal(context.Context, string) error { return errEnded(e.row.ID) }

func (e *ended) resize(context.Context, devicelink.TerminalSize) error { return errEnded(e.row.ID) }

func errEnded(id string) error { return fault.New(client.CodeExecEnded, "exec %s has ended", id) }
