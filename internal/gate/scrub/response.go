package scrub

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/remit-exec/remit/internal/lib/duplex"
)

// maxWhole is the longest body that is scrubbed in one piece, and so keeps a Content-Length.
const maxWhole = 256 << 10

// Request edits a request's headers, so that the server answers in a form that can be scrubbed.
func Request(h http.Header) {
	if strings.Contains(h.Get("Accept-Encoding"), "gzip") {
		h.Set("Accept-Encoding", "gzip")
	} else {
		h.Set("Accept-Encoding", "identity")
	}
	// By ranges a client could fetch an echo in pieces too small to be known.
	for _, name := range []string{
		"Range", "If-Range", "Request-Range", "X-Ms-Range", "Sec-Websocket-Extensions", "Grpc-Accept-Encoding",
		"Connect-Accept-Encoding",
	} {
		h.Del(name)
	}
}

var enveloped = regexp.MustCompile(`^application/(grpc(-web)?($|[+;])|connect\+)`)

// Response scrubs a response's headers, body and trailers. The body comes out decompressed. One that
// could not be read is an error.
func (s *Set) Response(res *http.Response) error {
	encoding := strings.ToLower(strings.Join(res.Header.Values("Content-Encoding"), ","))
	kind := strings.ToLower(res.Header.Get("Content-Type"))
	body := res.Body
	scrub := s.copy
	defer s.header(res.Header)
	s.header(res.Trailer)
	// [Request] drops Range, and a client that believed in ranges could join several whole bodies into one file.
	res.Header.Del("Accept-Ranges")
	switch {
	case res.StatusCode == http.StatusSwitchingProtocols:
		return s.upgraded(res)
	case res.Request.Method == http.MethodHead || res.StatusCode == http.StatusNotModified ||
		res.StatusCode == http.StatusNoContent:
		return nil
	case enveloped.MatchString(kind):
		scrub = s.copyEnvelopes
	case strings.HasPrefix(kind, "application/x-git-") || strings.Contains(kind, "proto"):
		scrub = s.sameLength().copy
	}
	decompress, known := decompressors[encoding]
	if !known && res.ContentLength != 0 {
		return fmt.Errorf("its answer has the encoding %.40q, which was not asked for and cannot be checked for the secret",
			res.Header.Get("Content-Encoding"))
	}
	res.Header.Del("Content-Encoding")
	res.Body = &lazy{source: body, fill: func(dst io.Writer) error {
		defer func() { s.header(res.Trailer) }()
		buffered := bufio.NewReader(body)
		if _, err := buffered.Peek(1); err != nil {
			return err
		}
		plain, err := decompress(buffered)
		if err != nil {
			return err
		}
		if err := scrub(dst, plain); err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, buffered) // up to the trailers
		return err
	}}
	if res.ContentLength == 0 { // leave the length, or a client would not recognise gRPC's trailers-only answer
		return nil
	}
	if res.ContentLength < 0 || res.ContentLength > maxWhole || encoding != "" || len(res.Trailer) > 0 ||
		strings.HasPrefix(kind, "text/event-stream") {
		res.ContentLength = -1
		res.Header.Del("Content-Length")
		return nil
	}
	defer res.Body.Close()
	whole, err := io.ReadAll(res.Body)
	res.Body = io.NopCloser(bytes.NewReader(whole))
	res.ContentLength = int64(len(whole))
	res.Header.Set("Content-Length", strconv.Itoa(len(whole)))
	return err
}

func asItIs(r *bufio.Reader) (io.Reader, error) { return r, nil }

func gunzip(r *bufio.Reader) (io.Reader, error) { return gzip.NewReader(r) }

var decompressors = map[string]func(*bufio.Reader) (io.Reader, error){
	"": asItIs, "identity": asItIs, "gzip": gunzip, "x-gzip": gunzip,
	"deflate": func(r *bufio.Reader) (io.Reader, error) {
		if start, _ := r.Peek(2); len(start) == 2 && start[0]&0x0f == 8 && (int(start[0])<<8|int(start[1]))%31 == 0 {
			return zlib.NewReader(r)
		}
		return flate.NewReader(r), nil // as some servers mean it
	},
}

func (s *Set) upgraded(res *http.Response) error {
	conn, ok := res.Body.(io.ReadWriteCloser)
	if !ok || res.Header.Get("Sec-Websocket-Extensions") != "" {
		return errors.New("it switched to a protocol that cannot be checked for the secret")
	}
	scrub := s.copyWebSocket
	if !strings.EqualFold(res.Header.Get("Upgrade"), "websocket") {
		scrub = s.copyInteractive
	}
	res.Body = struct {
		io.ReadCloser
		io.Writer
	}{&lazy{source: conn, fill: func(dst io.Writer) error { return scrub(dst, conn) }}, conn}
	return nil
}

// lazy is a body that fill writes. It starts at the first Read, before which the response's
// trailers are still the caller's to look at.
type lazy struct {
	source io.Closer
	fill   func(io.Writer) error
	once   sync.Once
	filled *duplex.BufferedPipe
}

// readAhead lets scrubbing and sending go on at once, and in larger pieces than the records of TLS.
const readAhead = 128 << 10

func (l *lazy) Read(p []byte) (int, error) {
	l.once.Do(func() {
		l.filled = duplex.NewBufferedPipe(readAhead)
		go func() { l.filled.End(l.fill(l.filled)) }()
	})
	return l.filled.Read(p)
}

func (l *lazy) Close() error {
	l.once.Do(func() { l.filled = duplex.NewBufferedPipe(0) })
	return errors.Join(l.filled.Close(), l.source.Close())
}
