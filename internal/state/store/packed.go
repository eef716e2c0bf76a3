package store

import (
	"database/sql/driver"
	_ "embed"
	"encoding/hex"
	"fmt"
	"sync"

	"github.com/klauspost/compress/s2"
	"modernc.org/sqlite"

	"github.com/remit-exec/remit/internal/domain/fault"
)

// In SQLite an audit record is stored packed: its payload is compressed, and its hashes are bytes and not hex. A packed value
// is a blob and a plain one is text, so the records of earlier formats stay as they are. PostgreSQL has only plain ones, since
// replicas of an earlier release read them during an upgrade.

// dictionaryText has what most payloads share. Stored payloads refer to it, so it never changes. Another dictionary would get
// another packing byte.
//
//go:embed payloads-1.txt
var dictionaryText []byte

// packedWithDictionary1 is the first byte of a packed payload.
const packedWithDictionary1 = 1

// maxPayload is more than any record has.
const maxPayload = 64 << 20

var dictionary = sync.OnceValue(func() *s2.Dict { return s2.MakeDict(dictionaryText, nil) })

func pack(plain []byte) []byte {
	return append([]byte{packedWithDictionary1}, dictionary().Encode(nil, plain)...)
}

func unpack(packed []byte) ([]byte, error) {
	if len(packed) > 0 && packed[0] == packedWithDictionary1 {
		if size, err := s2.DecodedLen(packed[1:]); err == nil && size <= maxPayload {
			if plain, err := dictionary().Decode(nil, packed[1:]); err == nil {
				return plain, nil
			}
		}
	}
	return nil, fmt.Errorf("%w: the payload of an audit record cannot be unpacked", fault.ErrDamaged)
}

// payload reads one that is packed or plain.
type payload struct{ b *[]byte }

func (p payload) Scan(src any) (err error) {
	switch stored := src.(type) {
	case []byte:
		*p.b, err = unpack(stored)
	case string:
		*p.b = []byte(unescape(stored))
	default:
		err = fmt.Errorf("a payload is stored as %T", src)
	}
	return err
}

// hexHash reads a hash that is packed or plain.
type hexHash struct{ text *string }

func (h hexHash) Scan(src any) error {
	switch stored := src.(type) {
	case []byte:
		*h.text = hex.EncodeToString(stored)
	case string:
		*h.text = stored
	default:
		return fmt.Errorf("a hash is stored as %T", src)
	}
	return nil
}

// packHash returns a hash's bytes, or else the text of what is no hash.
func packHash(text string) driver.Value {
	raw, err := hex.DecodeString(text)
	if err != nil || text == "" || hex.EncodeToString(raw) != text {
		return text
	}
	return raw
}

// registerFunctions gives SQLite the function unpacked, with which a query can search payloads.
var registerFunctions = sync.OnceFunc(func() {
	sqlite.MustRegisterDeterministicScalarFunction("unpacked", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		var plain []byte
		err := payload{&plain}.Scan(args[0])
		return string(plain), err
	})
})

// plainPayload returns the expression for the text of a record's payload.
func (q Queries) plainPayload() string {
	if q.lite != nil {
		return `unpacked(payload)`
	}
	return `payload`
}

// plainAudit is the query for SQLite's audit table as PostgreSQL stores it.
func plainAudit() string {
	hexOf := func(column string) string {
		return fmt.Sprintf(`iif(typeof(%s) = 'blob', lower(hex(%[1]s)), %[1]s) AS %[1]s`, column)
	}
	return `SELECT position, id, org, writer, seq, time, kind, principal, scope, session_id, verdict, device,
		unpacked(payload) AS payload, ` + hexOf("digest") + `, ` + hexOf("prev") + `, ` + hexOf("hash") + ` FROM audit`
}
