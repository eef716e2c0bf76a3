package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestTheDictionaryNeverChanges(t *testing.T) {
	if sum := fmt.Sprintf("%x", sha256.Sum256(dictionaryText)); sum != "bb08aef18234a604cef66499ef6901fd822321c3d9f988e6da88d7ca0013f327" {
		t.Errorf("its digest is %s, so no stored payload can be unpacked", sum)
	}
}

func FuzzPacking(f *testing.F) {
	for _, seed := range [][]byte{nil, []byte("null"), dictionaryText, pack([]byte(`{"summary":"exec.start"}`))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = unpack(data) // as from a damaged file
		if plain, err := unpack(pack(data)); err != nil || !bytes.Equal(plain, data) {
			t.Errorf("%q, %v", plain, err)
		}
	})
}
