package httplimit

import (
	"bufio"
	"io"
	"net/http"
)

// aheadBytes is how much of a body is read before its handler asks for it.
const aheadBytes = 32 << 10

// ReadAhead returns the same bytes as body, which is that of r, and reads their start at once. An HTTP server notices that a
// caller has hung up only when the whole body has been read. So with this, a small upload that waits for a person ends when
// its caller does. The first read waits for that start, so it is not for a body that is typed.
func ReadAhead(r *http.Request, body io.Reader) io.Reader {
	if r.Header.Get("Expect") != "" { // the caller sends nothing until the request has been allowed
		return body
	}
	ahead := &aheadReader{buffer: bufio.NewReaderSize(body, aheadBytes), filled: make(chan struct{})}
	go func() {
		defer close(ahead.filled)
		_, ahead.err = ahead.buffer.Peek(aheadBytes)
	}()
	return ahead
}

type aheadReader struct {
	buffer *bufio.Reader
	filled chan struct{}
	// err is what has ended the body within its start, if anything has.
	err error
}

func (a *aheadReader) Read(p []byte) (int, error) {
	<-a.filled
	if a.err != nil && a.buffer.Buffered() == 0 {
		return 0, a.err
	}
	return a.buffer.Read(p)
}
