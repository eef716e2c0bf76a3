package exec

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzValidText(f *testing.F) {
	for _, seed := range []string{"plain", "é€😀", "a\xff\xfe\xfdb", "\xe2\x82", "\xe2\x82\xe2\x82\xac", "\uFFFD\xff\uFFFD", "\xf0\x9f\x98a\x80\x80"} {
		for size := range uint8(4) {
			f.Add([]byte(seed), size)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var got strings.Builder
		text := validText{each: func(piece string) error { return errorOf(got.WriteString(piece)) }}
		for piece := range slices.Chunk(data, int(size)+1) {
			_ = text.add(piece)
		}
		_ = text.pass(text.unfinished)
		if want := strings.ToValidUTF8(string(data), "\uFFFD"); got.String() != want || text.replaced == utf8.Valid(data) {
			t.Errorf("got %q, want %q; replaced is %t", got.String(), want, text.replaced)
		}
	})
}
