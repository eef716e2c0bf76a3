package exec

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/store"
)

// flushAt is how much output is stored without waiting for more.
const flushAt = 256 << 10

// bulkAt is how much output is stored as heavy work.
const bulkAt = 32 << 10

// output is an exec's two streams, on their way from the runner to the store and to the readers.
//
// The runner sends only a window of bytes beyond what has been acknowledged, and a byte is acknowledged once it is
// stored or, past the cap, once each follower has it. So a slow reader holds the command back, and nothing is lost.
type output struct {
	service     *Service
	org, execID string
	// readerWait is how long bytes past the cap wait for a reader to come.
	readerWait time.Duration
	// supervisorWake tells the supervisor that there are bytes to store or to acknowledge.
	supervisorWake chan struct{}

	mu        sync.Mutex
	changed   chan struct{} // closed and replaced when there is more for readers
	streams   [2]stream
	followers map[*Reader]struct{}
	// completed says that the exec has ended, so no more bytes will come.
	completed bool
}

// newOutput returns an output that stores up to limit bytes of each stream.
func (s *Service) newOutput(row store.Exec, limit int64, readerWait time.Duration) *output {
	return &output{
		service:        s,
		org:            row.Org,
		execID:         row.ID,
		readerWait:     readerWait,
		supervisorWake: make(chan struct{}, 1),
		changed:        make(chan struct{}),
		streams:        [2]stream{{limit: limit}, {limit: limit}},
		followers:      map[*Reader]struct{}{},
	}
}

// update makes a change under the lock, and wakes the readers.
func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	close(o.changed)
	o.changed = make(chan struct{})
}

func (o *output) wakeSupervisor() {
	select {
	case o.supervisorWake <- struct{}{}:
	default:
	}
}

// resumeAt has the streams begin at offsets, before which readers look in the store.
func (o *output) resumeAt(offsets devicelink.Offsets) {
	o.update(func() {
		for i, offset := range offsets {
			o.streams[i].stored = offset
			o.streams[i].held.Drop(offset)
		}
	})
}

func (o *output) beginWaitingForReaders() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range o.streams {
		o.streams[i].unreadSince = time.Now()
	}
}

// add takes bytes from the runner.
func (o *output) add(data *devicelink.Data) (err error) {
	o.update(func() { err = o.streams[data.Stream].add(data.Offset, data.Bytes) })
	o.wakeSupervisor()
	return err
}

// skipTo takes the streams' final sizes. They exceed what has come if an earlier broker acknowledged the rest.
func (o *output) skipTo(sizes devicelink.Offsets) (err error) {
	o.update(func() {
		for i, size := range sizes {
			if size > o.streams[i].held.End() {
				err = errors.Join(err, o.streams[i].add(size, nil))
			}
		}
	})
	return err
}

// complete tells the followers that there will be no more.
func (o *output) complete() {
	o.update(func() { o.completed = true })
}

// sizes returns how many bytes each stream has had so far.
func (o *output) sizes() devicelink.Offsets {
	o.mu.Lock()
	defer o.mu.Unlock()
	return devicelink.Offsets{o.streams[0].held.End(), o.streams[1].held.End()}
}

// kept returns how many bytes of both streams are stored, or will be.
func (o *output) kept() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.streams[0].kept() + o.streams[1].kept()
}

// heldBackByReader reports whether the command cannot write because a follower does not read.
func (o *output) heldBackByReader() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.followers) > 0 && (o.streams[0].stalled() || o.streams[1].stalled())
}

// unstored returns the bytes that are worth a commit, or with all any that there are. On a nearly full disk the cap
// comes down to what is stored already.
func (o *output) unstored(all bool) []store.Output {
	o.mu.Lock()
	defer o.mu.Unlock()
	var parts []store.Output
	for i := range o.streams {
		s := &o.streams[i]
		n := s.unstored()
		worthACommit := all || n >= flushAt || s.held.End() >= s.limit
		if n == 0 || !worthACommit {
			continue
		}
		if o.service.checkSpace() != nil {
			s.limit = s.stored
			continue
		}
		parts = append(parts, store.Output{
			ExecID: o.execID,
			Stream: i,
			Start:  s.stored,
			Data:   s.held.Copy(nil, s.stored, n),
		})
	}
	return parts
}

// flush stores what [output.unstored] returns.
func (o *output) flush(ctx, stopped context.Context, all bool) {
	parts := o.unstored(all)
	if len(parts) == 0 {
		return
	}
	if err := o.write(ctx, stopped, parts); err != nil {
		o.service.logger.ErrorContext(ctx, "cannot store output yet", "exec", o.execID, "error", err)
		time.Sleep(time.Second) // nothing is lost meanwhile, as the runner still has the bytes
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, part := range parts {
		o.streams[part.Stream].stored = part.End()
	}
}

// write stores much output as heavy work, which holds the command back while other orgs need the disk. An exec that has been
// stopped waits for no turn, since its kill comes after this.
func (o *output) write(ctx, stopped context.Context, parts []store.Output) error {
	insert := func(tx store.Tx) error { return tx.InsertOutput(ctx, parts) }
	if slices.ContainsFunc(parts, func(part store.Output) bool { return len(part.Data) >= bulkAt }) {
		waiting, cancel := session.Bind(ctx, stopped)
		defer cancel()
		if err := o.service.store.WriteBulk(waiting, o.org, insert); !errors.Is(err, store.ErrNotBegun) {
			return err
		}
	}
	return o.service.store.WriteFor(ctx, o.org, insert)
}

// progress is how an output stands for its supervisor.
type progress struct {
	// released is up to where the runner may forget each stream.
	released devicelink.Offsets
	// drained says that no reader needs anything that will not be in the store.
	drained bool
	// needsTimer says that something will fall due without any further event.
	needsTimer bool
}

// release drops the bytes that are stored, and those past the cap that no reader needs. A stopped exec waits for no
// reader.
func (o *output) release(stopped bool) progress {
	o.mu.Lock()
	defer o.mu.Unlock()
	result := progress{drained: true}
	for i := range o.streams {
		s := &o.streams[i]
		keepFrom := s.held.End()
		if !stopped {
			wanted, awaitsReader := o.wantedFrom(i)
			keepFrom = min(keepFrom, max(wanted, s.limit)) // a reader finds what is before the cap in the store
			if keepFrom < s.held.End() {
				result.drained = false
				result.needsTimer = result.needsTimer || awaitsReader
			}
		}
		if s.unstored() > 0 {
			keepFrom = s.stored
			result.needsTimer = true
		}
		s.held.Drop(keepFrom)
		result.released[i] = s.held.Start()
	}
	return result
}

// wantedFrom returns from where a stream is wanted by its followers, or by one that may yet come. The lock is held.
func (o *output) wantedFrom(stream int) (offset int64, awaitsReader bool) {
	offset = math.MaxInt64
	followed := false
	for reader := range o.followers {
		if reader.wants[stream] {
			offset = min(offset, reader.consumed[stream])
			followed = true
		}
	}
	if !followed && time.Since(o.streams[stream].unreadSince) < o.readerWait {
		return o.streams[stream].held.Start(), true
	}
	return offset, false
}
