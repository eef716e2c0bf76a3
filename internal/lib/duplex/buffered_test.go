package duplex

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
)

func TestABufferedPipeHoldsItsWriterBackAndPassesOnItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, failure, written := NewBufferedPipe(4), errors.New("cut"), 0
		go func() {
			for ; written < 5; written++ {
				_, _ = p.Write([]byte("ab"))
			}
			p.End(failure)
		}()
		synctest.Wait()
		if written != 2 {
			t.Errorf("%d writes did not wait", written)
		}
		if all, err := io.ReadAll(p); string(all) != strings.Repeat("ab", 5) || !errors.Is(err, failure) {
			t.Errorf("%s, %v", all, err)
		}
	})
}

type writeLog struct {
	net.Conn
	writes []string
}

func (w *writeLog) Write(p []byte) (int, error) {
	w.writes = append(w.writes, string(p))
	return len(p), nil
}

func TestACorkedConnectionJoinsWritesInOrder(t *testing.T) {
	log := &writeLog{}
	conn := &Corked{Conn: log}
	write := func(texts ...string) (err error) {
		for _, text := range texts {
			_, err = io.WriteString(conn, text)
		}
		return err
	}
	err := errors.Join(write("a"), conn.Join(func() error { return write("b", "c") }), write("d"))
	if got := strings.Join(log.writes, " "); err != nil || got != "a bc d" {
		t.Errorf("%s, %v", got, err)
	}
}
