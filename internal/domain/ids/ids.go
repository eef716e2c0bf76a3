// Package ids makes identifiers that say what they name and sort by age.
package ids

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"strings"
	"time"
)

// Prefix says what an id names.
type Prefix string

// The prefixes.
const (
	Session  Prefix = "ses"
	Turn     Prefix = "trn"
	Exec     Prefix = "exe"
	Sandbox  Prefix = "sbx"
	Disk     Prefix = "dsk"
	Volume   Prefix = "vol"
	Archive  Prefix = "arc"
	Link     Prefix = "lnk"
	Device   Prefix = "dev"
	Token    Prefix = "tok"
	Decision Prefix = "dec"
	Approval Prefix = "apr"
	Undo     Prefix = "und"
	Event    Prefix = "evt"
)

var encoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// New returns an id of 56 bits of time, in microseconds, and 64 random bits.
func New(prefix Prefix) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], uint64(time.Now().UnixMicro()))
	rand.Read(raw[8:])
	return string(prefix) + "_" + encoding.EncodeToString(raw[1:])
}

// At returns a cursor that sorts after the ids made before a time, and before the others.
func At(prefix Prefix, at time.Time) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], uint64(at.UnixMicro()))
	return string(prefix) + "_" + encoding.EncodeToString(raw[1:])
}

// PrefixOf returns what an id names.
func PrefixOf(id string) Prefix {
	prefix, _, _ := strings.Cut(id, "_")
	return Prefix(prefix)
}

// TimeOf returns when an id was made.
func TimeOf(id string) (_ time.Time, valid bool) {
	_, text, _ := strings.Cut(id, "_")
	raw, err := encoding.DecodeString(text)
	if err != nil || len(raw) != 15 {
		return time.Time{}, false
	}
	micros := binary.BigEndian.Uint64(append([]byte{0}, raw[:7]...))
	return time.UnixMicro(int64(micros)), true
}
