package duplex

import (
	"bytes"
	"cmp"
	"io"
	"sync"
)

// BufferedPipe is [io.Pipe] with a buffer. Its writer need not wait for each read, and a read gets all that has gathered.
type BufferedPipe struct {
	size int

	mu      sync.Mutex
	changed sync.Cond
	buffer  bytes.Buffer
	// ended is what a read gets after the last byte. abandoned says that nobody reads any more.
	ended     error
	abandoned bool
}

// NewBufferedPipe returns a pipe whose writer waits while it holds size bytes or more.
func NewBufferedPipe(size int) *BufferedPipe {
	p := &BufferedPipe{size: size}
	p.changed.L = &p.mu
	return p
}

func (p *BufferedPipe) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.buffer.Len() >= p.size && !p.abandoned {
		p.changed.Wait()
	}
	if p.abandoned {
		return 0, io.ErrClosedPipe
	}
	p.changed.Broadcast()
	return p.buffer.Write(data)
}

func (p *BufferedPipe) Read(into []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.buffer.Len() == 0 && p.ended == nil && !p.abandoned {
		p.changed.Wait()
	}
	switch {
	case p.abandoned:
		return 0, io.ErrClosedPipe
	case p.buffer.Len() == 0:
		return 0, p.ended
	}
	p.changed.Broadcast()
	return p.buffer.Read(into)
}

// End is the writer's last call. After the last byte the reader gets err, or else [io.EOF].
func (p *BufferedPipe) End(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = cmp.Or(err, io.EOF)
	p.changed.Broadcast()
}

// Close is the reader's last call.
func (p *BufferedPipe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.abandoned = true
	p.changed.Broadcast()
	return nil
}
