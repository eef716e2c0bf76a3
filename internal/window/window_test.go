package window_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/remit-exec/remit/internal/window"
)

func TestAWindowIsASliceOfItsStreamAndNeverChangesWhatItGaveOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	stream := make([]byte, 1<<20)
	for i := range stream {
		stream[i] = byte(random.Uint32())
	}
	var w window.Window
	given := map[int64][]byte{}
	for start, end := int64(0), int64(0); end < int64(len(stream))-1000; {
		if n := random.Int64N(300); random.IntN(3) > 0 {
			w.Append(stream[end : end+n])
			end += n
		} else {
			w.Drop(start + 2*n - 50)
			start = max(start, start+2*n-50)
			end = max(end, start)
		}
		if w.Start() != start || w.End() != end || w.From(start-1, 9) != nil || w.From(end, 9) != nil {
			t.Fatalf("holds %d to %d, not %d to %d", w.Start(), w.End(), start, end)
		}
		given[start] = w.From(start, 500)
	}
	for offset, data := range given {
		if !bytes.HasPrefix(stream[offset:], data) {
			t.Fatalf("the bytes at %d are wrong", offset)
		}
	}
}
