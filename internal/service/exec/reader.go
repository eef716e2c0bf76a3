package exec

import (
	"context"
	"io"
	"math"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// maxChunk bounds what a reader holds while it waits for its caller.
const maxChunk = 64 << 10

// maxFollowers bounds the readers that follow one exec.
const maxFollowers = 64

var streamNames = [2]client.Stream{devicelink.Stdout: client.Stdout, devicelink.Stderr: client.Stderr}

// Chunk is a run of output.
type Chunk struct {
	Stream client.Stream
	// Offset is past the end of the stream's last chunk if the bytes between were not kept. Data is then empty.
	Offset int64
	Data   []byte
}

// Reader reads an exec's output. A reader that follows gets every byte, so it holds the command back.
type Reader struct {
	output  *output
	follows bool
	close   func()
	// These have an entry for each stream: whether it is read at all, from where, and up to where.
	wants       [2]bool
	next, until devicelink.Offsets
	// lastStream is the one that was tried last. They take turns, so that neither starves the other.
	lastStream int
	buf        []byte
	awaitsAcks bool
	// consumed is what the caller has finished with. The output's lock guards it.
	consumed devicelink.Offsets
}

func (o *output) newReader(from map[client.Stream]int64, until devicelink.Offsets) *Reader {
	rd := &Reader{output: o, until: until, lastStream: 1, close: func() {}}
	for i, name := range streamNames {
		rd.next[i], rd.wants[i] = from[name]
	}
	rd.consumed = rd.next
	return rd
}

// snapshot returns a reader of what the streams in from hold now.
func (o *output) snapshot(from map[client.Stream]int64) *Reader { return o.newReader(from, o.sizes()) }

// follow returns a reader of the streams in from, up to the exec's end. closed is called when the reader has gone.
func (o *output) follow(from map[client.Stream]int64, closed func()) (*Reader, error) {
	rd := o.newReader(from, devicelink.Offsets{math.MaxInt64, math.MaxInt64})
	rd.follows = true
	rd.close = sync.OnceFunc(func() {
		o.removeFollower(rd)
		closed()
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.followers) >= maxFollowers {
		return nil, fault.New(client.CodeUnavailable, "exec %s has %d readers, which is its limit", o.execID, maxFollowers)
	}
	o.followers[rd] = struct{}{}
	return rd, nil
}

func (o *output) removeFollower(rd *Reader) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.followers, rd)
	for i, wanted := range rd.wants {
		if wanted {
			o.streams[i].unreadSince = time.Now()
		}
	}
	o.wakeSupervisor()
}

// Close lets the command go on without this reader.
func (rd *Reader) Close() { rd.close() }

// AwaitAcks makes the reader give up only what is passed to Ack. Call it before Next.
func (rd *Reader) AwaitAcks() { rd.awaitsAcks = true }

// Ack says that the caller has the streams up to these offsets.
func (rd *Reader) Ack(offsets client.OutputOffsets) {
	o := rd.output
	o.mu.Lock()
	defer o.mu.Unlock()
	rd.consumed[devicelink.Stdout] = max(rd.consumed[devicelink.Stdout], offsets.Stdout)
	rd.consumed[devicelink.Stderr] = max(rd.consumed[devicelink.Stderr], offsets.Stderr)
	o.wakeSupervisor()
}

// Next returns the next chunk of either stream, or [io.EOF]. Unless the reader awaits acks, calling it gives up the
// last chunk.
func (rd *Reader) Next(ctx context.Context) (Chunk, error) {
	if ctx.Err() != nil {
		return Chunk{}, context.Cause(ctx)
	}
	stream, heldFrom, err := rd.awaitBytes(ctx)
	if err != nil {
		return Chunk{}, err
	}
	chunk := Chunk{Stream: streamNames[stream], Offset: rd.next[stream], Data: rd.buf}
	if len(chunk.Data) == 0 { // those bytes have left memory
		chunk.Data, err = rd.output.service.store.OutputAt(ctx, rd.output.org, rd.output.execID, stream, chunk.Offset)
		if err != nil {
			return Chunk{}, err
		}
		if len(chunk.Data) == 0 { // they were not kept, so the reader goes on where memory begins
			chunk.Offset = heldFrom
		}
	}
	rd.next[stream] = chunk.Offset + int64(len(chunk.Data))
	return chunk, nil
}

// awaitBytes waits until a stream has had bytes that the reader has not. If they are still in memory, which begins at
// heldFrom, it copies some to the reader's buffer.
func (rd *Reader) awaitBytes(ctx context.Context) (stream int, heldFrom int64, _ error) {
	o := rd.output
	for {
		o.mu.Lock()
		if !rd.awaitsAcks && rd.consumed != rd.next {
			rd.consumed = rd.next
			o.wakeSupervisor()
		}
		stream, found := rd.pickStream()
		if found {
			held := &o.streams[stream].held
			heldFrom = held.Start()
			rd.buf = held.Copy(rd.buf[:0], rd.next[stream], maxChunk)
		}
		moreMayCome := rd.follows && !o.completed
		changed := o.changed
		o.mu.Unlock()

		if found {
			return stream, heldFrom, nil
		}
		if !moreMayCome {
			return 0, 0, io.EOF
		}
		if err := o.service.awaitChange(ctx, changed); err != nil {
			return 0, 0, err
		}
	}
}

// pickStream returns a stream that has more for the reader. The output's lock is held.
func (rd *Reader) pickStream() (stream int, found bool) {
	for range rd.wants {
		rd.lastStream = 1 - rd.lastStream
		stream = rd.lastStream
		end := min(rd.output.streams[stream].held.End(), rd.until[stream])
		if rd.wants[stream] && rd.next[stream] < end {
			return stream, true
		}
	}
	return 0, false
}
