package httplimit_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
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

// download is a handler that streams so many bytes from behind a link's window.
func download(bytes int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if httplimit.AwaitStreamRoom(r.Context(), httplimit.LinkWindow) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		stream := &httplimit.Response{ResponseWriter: w}
		_, _ = io.CopyN(stream, rand.NewChaCha8([32]byte{}), int64(bytes))
	}
}

// read returns how many bytes of an answer arrive, with a pause after each 32 KiB.
func read(conn net.Conn, pause time.Duration) (total int64) {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	for err == nil {
		var n int64
		n, err = io.CopyN(io.Discard, response.Body, 32<<10)
		total += n
		time.Sleep(pause)
	}
	return total
}

func TestOnlyTheOrgThatHoldsMuchWaitsAndIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		s := serve(t, download(size))
		patient := s.call("small", 0, "")
		for range 31 {
			s.call("large", 0, "")
			time.Sleep(2 * time.Second)
		}
		time.Sleep(10 * time.Minute)
		s.hasOpen("map[large:31 small:1]")

		for range 100 {
			s.call("large", 0, "")
		}
		began := time.Now()
		if got := read(s.call("third", 0, ""), 0); got != size || time.Since(began) > 0 {
			t.Errorf("a third org has got %d bytes after %s", got, time.Since(began))
		}
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		if left := s.open["large"]; left > 31 {
			t.Errorf("%d of the large org's are left", left)
		}
		if got := read(patient, 0); got != size {
			t.Errorf("the small org has got %d bytes", got)
		}
	})
}

func TestSlowReadersWaitForEachOtherAndNoneIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 128 << 10
		s := serve(t, download(size))
		var readers sync.WaitGroup
		for range 60 {
			conn := s.call("slow", 0, "")
			readers.Go(func() {
				if got := read(conn, 4*time.Second); got != size {
					t.Errorf("a reader has got %d bytes", got)
				}
			})
		}
		readers.Wait()
	})
}

func TestAnAnswerThatNobodyReadsEndsAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20)) })
		s.call("acme", 0, "")
		time.Sleep(59 * time.Second)
		s.hasOpen("map[acme:1]")
		time.Sleep(2 * time.Second)
		s.hasOpen("map[acme:0]")
	})
}

func TestStalledSendersOfOneOrgLeaveRoomForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		held := map[string]int{}
		s := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			body := httplimit.LimitLargeBody(r.Context(), r.Body)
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
