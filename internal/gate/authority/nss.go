package authority

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"database/sql"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	_ "modernc.org/sqlite" // the database's driver
)

// NSS keeps certificates in SQLite, as PKCS #11 objects. Each attribute is a column that is named after its number.
type attribute uint32

const (
	attrClass           attribute = 0x0
	attrToken           attribute = 0x1
	attrPrivate         attribute = 0x2
	attrLabel           attribute = 0x3
	attrValue           attribute = 0x11
	attrCertificateType attribute = 0x80
	attrIssuer          attribute = 0x81
	attrSerialNumber    attribute = 0x82
	attrSubject         attribute = 0x101
	attrID              attribute = 0x102
	attrModifiable      attribute = 0x170
	attrTrustServer     attribute = 0xce536358
	attrTrustClient     attribute = 0xce536359
	attrTrustCode       attribute = 0xce53635a
	attrTrustEmail      attribute = 0xce53635b
	attrStepUp          attribute = 0xce536360
	attrSHA1            attribute = 0xce5363b4
	attrMD5             attribute = 0xce5363b5
)

// The values of attributes.
const (
	classCertificate = 0x1
	classTrust       = 0xce534353
	typeX509         = 0x0
	trustedAuthority = 0xce534352
	mustVerify       = 0xce534353
)

// columnRanges are the first and last numbers of the runs of attributes that NSS expects a column for.
var columnRanges = [][2]attribute{
	{0x0, 0x3},
	{0x10, 0x12},
	{0x80, 0x8b},
	{0x90, 0x90},
	{0x100, 0x10c},
	{0x110, 0x111},
	{0x120, 0x129},
	{0x130, 0x134},
	{0x160, 0x166},
	{0x170, 0x170},
	{0x180, 0x181},
	{0x200, 0x202},
	{0x210, 0x210},
	{0x300, 0x302},
	{0x400, 0x406},
	{0x480, 0x482},
	{0x500, 0x503},
	{0x40000211, 0x40000212},
	{0x80000001, 0x80000001},
	{0xce534351, 0xce534358},
	{0xce534364, 0xce534369},
	{0xce534373, 0xce534374},
	{0xce536351, 0xce536360},
	{0xce5363b4, 0xce5363b5},
	{0xd5a0db00, 0xd5a0db00},
}

type nssObject map[attribute][]byte

// NSSDatabase returns a cert9.db in which the certificates, in PEM, are trusted to vouch for servers. Chromium reads
// no file in PEM, and few images have NSS's own tools.
func NSSDatabase(ctx context.Context, certificates string) (file []byte, _ error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	columns := []string{"id PRIMARY KEY UNIQUE ON CONFLICT ABORT"}
	for _, run := range columnRanges {
		for a := run[0]; a <= run[1]; a++ {
			columns = append(columns, a.column())
		}
	}
	if _, err := conn.ExecContext(ctx, "CREATE TABLE nssPublic ("+strings.Join(columns, ", ")+")"); err != nil {
		return nil, err
	}
	for i, object := range nssObjects(certificates) {
		if err := object.insert(ctx, conn, i+1); err != nil {
			return nil, err
		}
	}
	err = conn.Raw(func(driverConn any) (err error) {
		serializer, ok := driverConn.(interface{ Serialize() ([]byte, error) })
		if !ok {
			return errors.New("this SQLite cannot serialize a database")
		}
		file, err = serializer.Serialize()
		return err
	})
	return file, err
}

func (a attribute) column() string { return fmt.Sprintf("a%x", uint32(a)) }

// nssObjects returns two objects for each certificate: the certificate itself, and the trust in it.
func nssObjects(certificates string) (objects []nssObject) {
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no := []byte{1}, []byte{0}
	for block, rest := pem.Decode([]byte(certificates)); block != nil; block, rest = pem.Decode(rest) {
		c, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue
		}
		serial, _ := asn1.Marshal(c.SerialNumber) // an integer always has an encoding
		// NSS finds a certificate by these digests, and they secure nothing.
		bySHA1, byMD5 := sha1.Sum(c.Raw), md5.Sum(c.Raw)
		label := fmt.Appendf(nil, "Remit %x", bySHA1[:4])
		objects = append(objects, nssObject{
			attrClass: number(classCertificate), attrCertificateType: number(typeX509),
			attrToken: yes, attrPrivate: no, attrModifiable: yes, attrLabel: label,
			attrIssuer: c.RawIssuer, attrSerialNumber: serial,
			attrSubject: c.RawSubject, attrID: bySHA1[:], attrValue: c.Raw,
		}, nssObject{
			attrClass: number(classTrust),
			attrToken: yes, attrPrivate: no, attrModifiable: yes, attrLabel: label,
			attrIssuer: c.RawIssuer, attrSerialNumber: serial,
			attrSHA1: bySHA1[:], attrMD5: byMD5[:], attrStepUp: no,
			attrTrustServer: number(trustedAuthority), attrTrustClient: number(mustVerify),
			attrTrustCode: number(mustVerify), attrTrustEmail: number(mustVerify),
		})
	}
	return objects
}

func (o nssObject) insert(ctx context.Context, conn *sql.Conn, id int) error {
	columns, values := "id", fmt.Sprint(id)
	for a, value := range o {
		columns += ", " + a.column()
		values += fmt.Sprintf(", x'%x'", value)
	}
	_, err := conn.ExecContext(ctx, "INSERT INTO nssPublic ("+columns+") VALUES ("+values+")")
	return err
}
