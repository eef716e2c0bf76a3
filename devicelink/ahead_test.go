package devicelink

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadingAheadIsBoundedAndKeepsEveryByteInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const piece = 20_000
		sent := make([]byte, maxAhead+8<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		from, b := net.Pipe()
		var taken atomic.Int64
		go func() {
			defer from.Close()
			for rest := sent; len(rest) > 0; time.Sleep(time.Millisecond) {
				n, _ := from.Write(rest[:min(piece, len(rest))])
				rest = rest[n:]
				taken.Add(int64(n))
			}
		}()
		to, got := readAhead(b), new(bytes.Buffer)
		for r := rand.New(rand.NewPCG(1, 1)); got.Len() < 4<<20; time.Sleep(time.Duration(r.Int64N(int64(2 * stalledAfter)))) {
			if _, err := io.CopyN(got, to, 1+r.Int64N(20*piece)); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Minute)
		if ahead := int(taken.Load()) - got.Len(); ahead < maxAhead-piece || ahead > maxAhead+piece {
			t.Errorf("%d bytes were read ahead", ahead)
		}
		if _, err := io.Copy(got, to); err != nil || !bytes.Equal(got.Bytes(), sent) {
			t.Errorf("the bytes differ: %v", err)
		}
	})
}
