package httplimit_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/fair"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// server counts the requests that its handler has not finished, by org, which is a request's path.
type server struct {
	*testing.T
	listener *duplex.Listener

	mu   sync.Mutex
	open map[string]int
}

func serve(t *testing.T, handle http.HandlerFunc) *server {
	t.Helper()
	s := &server{T: t, listener: duplex.NewListener(), open: map[string]int{}}
	count := func(org string, by int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open[org] += by
	}
	shares := httplimit.NewShares(new(fair.Pacer), slog.New(slog.DiscardHandler))
	web := &http.Server{ReadHeaderTimeout: time.Minute, Handler: shares.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		org := r.URL.Path[1:]
		httplimit.ForOrg(r.Context(), org)
		count(org, 1)
		defer count(org, -1)
		handle(w, r)
	}))}
	go func() { _ = web.Serve(s.listener) }()
	t.Cleanup(func() {
		_ = web.Close()
		time.Sleep(time.Hour)
	})
	return s
}

// call sends a request, whose body may be cut short of its length.
func (s *server) call(org string, length int, body string) net.Conn {
	near, far := net.Pipe()
	s.listener.Offer(far)
	s.Cleanup(func() { _ = near.Close() })
	go fmt.Fprintf(near, "POST /%s HTTP/1.1\r\nHost: remit\r\nContent-Length: %d\r\n\r\n%s", org, length, body)
	synctest.Wait()
	return near
}

func (s *server) hasOpen(want string) {
	s.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := fmt.Sprint(s.open); got != want {
		s.Errorf("open are %s, not %s", got, want)
	}
}

func TestTheOrgThatHoldsTheMostLosesItsStalledReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make([]byte, 2<<20)
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(answer) })
		patient := s.call("small", 0, "")
		for range 50 {
			s.call("large", 0, "")
		}
		time.Sleep(time.Second)
		s.hasOpen("map[large:11 small:1]")

		response, err := http.ReadResponse(bufio.NewReader(patient), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if n, err := io.Copy(io.Discard, response.Body); n != int64(len(answer)) || err != nil {
			t.Errorf("the other org has got %d bytes: %v", n, err)
		}
		time.Sleep(time.Minute)
		s.hasOpen("map[large:0 small:0]")
	})
}

func TestAReaderThatGoesOnIsNeverCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make([]byte, 32<<20)
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(answer) })
		conn := s.call("slow", 0, "")
		for read := 0; read < len(answer); read += 128 << 10 {
			time.Sleep(150 * time.Millisecond)
			if _, err := io.CopyN(io.Discard, conn, 128<<10); err != nil {
				t.Fatalf("after %d bytes: %v", read, err)
			}
		}
	})
}

func TestStalledSendersOfOneOrgLeaveRoomForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		held := map[string]int{}
		s := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			body := httplimit.Gathered(r.Context(), r.Body)
			for err := error(nil); err == nil; {
				var n int64
				n, err = io.CopyN(io.Discard, body, 1<<10)
				mu.Lock()
				held[r.URL.Path] += int(n)
				mu.Unlock()
			}
		})
		body := strings.Repeat("x", 1<<20)
		for range 20 {
			s.call("large", len(body)+1, body)
		}
		s.call("small", len(body), body)
		s.hasOpen("map[large:20 small:0]")
		if got := held["/large"] >> 20; got != 3 {
			t.Errorf("%d MiB of theirs have been read", got)
		}
	})
}
