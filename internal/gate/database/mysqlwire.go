package database

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
)

// Capabilities.
const (
	capDatabase        = 1 << 3
	capCompress        = 1 << 5
	capLocalFiles      = 1 << 7
	capProtocol41      = 1 << 9
	capSSL             = 1 << 11
	capSecure          = 1 << 15
	capPlugins         = 1 << 19
	capAttributes      = 1 << 20
	capLongProof       = 1 << 21
	capZstd            = 1 << 26
	capQueryAttributes = 1 << 27

	required    = capProtocol41 | capSecure | capPlugins
	unsupported = capCompress | capZstd | capAttributes
)

const statusNoBackslashEscapes = 1 << 9

// What packets start with during a login, and what follows moreData.
const (
	okPacket     = 0x00
	moreData     = 0x01
	switchPlugin = 0xfe
	errorPacket  = 0xff

	askForKey  = 2
	fastAuthOK = 3
	fullAuth   = 4
)

// Ways to log in.
const (
	nativePassword = "mysql_native_password"
	cachingSHA2    = "caching_sha2_password"
	clearPassword  = "mysql_clear_password"
)

var errNotMySQL = errors.New("that is not the MySQL protocol, version 4.1 or later")

// packets frames a login. It reads no further than it must, as TLS may come next.
type packets struct {
	net.Conn
	sequence byte
}

// read returns a packet. An empty one comes as one zero, so that there is always a first byte.
func (p *packets) read() ([]byte, error) {
	header := make([]byte, 4)
	if _, err := io.ReadFull(p.Conn, header); err != nil {
		return nil, err
	}
	if header[2] != 0 {
		return nil, errNotMySQL
	}
	p.sequence = header[3] + 1
	packet := make([]byte, max(binary.LittleEndian.Uint16(header), 1))
	_, err := io.ReadFull(p.Conn, packet[:binary.LittleEndian.Uint16(header)])
	return packet, err
}

func (p *packets) write(packet []byte) error {
	_, err := p.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(packet))|uint32(p.sequence)<<24), packet...))
	p.sequence++
	return err
}

func (p *packets) exchange(packet []byte) ([]byte, error) {
	if err := p.write(packet); err != nil {
		return nil, err
	}
	return p.read()
}

// serverError returns the error that a server's packet is, or nil.
func serverError(packet []byte) error {
	if packet[0] != errorPacket || len(packet) < 4 {
		return nil
	}
	message := packet[3:]
	if message[0] == '#' && len(message) > 6 {
		message = message[6:]
	}
	return fmt.Errorf("%s (error %d)", message, binary.LittleEndian.Uint16(packet[1:]))
}

// fields takes a packet apart. Past its end it yields zeros, and short is set.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) take(n int) []byte {
	if n > len(f.rest) {
		f.rest = make([]byte, n)
		f.short = true
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) text() string {
	text, rest, _ := bytes.Cut(f.rest, []byte{0})
	f.rest = rest
	return string(text)
}

// greeting is a server's first packet.
type greeting struct {
	version      string
	connectionID []byte
	capabilities uint32
	// state is the character set and the status, and reserved holds MariaDB's own capabilities.
	state, reserved []byte
	challenge       []byte
	plugin          string
}

func (p *packets) readGreeting() (g greeting, err error) {
	packet, err := p.read()
	if err != nil {
		return g, err
	}
	if err := serverError(packet); err != nil {
		return g, err
	}
	f := fields{rest: packet[1:]}
	g.version = f.text()
	g.connectionID = f.take(4)
	start := f.take(9)[:8]
	low := f.take(2)
	g.state = f.take(3)
	g.capabilities = binary.LittleEndian.Uint32(slices.Concat(low, f.take(2)))
	length := int(f.take(1)[0])
	g.reserved = f.take(10)
	g.challenge = slices.Concat(start, f.take(max(length-8, 13))[:12])
	g.plugin = f.text()
	if packet[0] != 10 || f.short || g.capabilities&required != required {
		return g, errNotMySQL
	}
	return g, nil
}

func (g greeting) bytes() []byte {
	capabilities := binary.LittleEndian.AppendUint32(nil, g.capabilities)
	return slices.Concat([]byte("\x0a"+g.version+"\x00"), g.connectionID, g.challenge[:8], []byte{0}, capabilities[:2],
		g.state, capabilities[2:],
		[]byte{21}, g.reserved, g.challenge[8:], []byte("\x00"+g.plugin+"\x00"))
}

// responseHeader is the length of a response's fixed part, which alone asks for TLS.
const responseHeader = 32

// response is a client's answer to a greeting.
type response struct {
	capabilities uint32
	// settings are the largest packet, the character set and MariaDB's own capabilities.
	settings               [responseHeader - 4]byte
	user, database, plugin string
	proof                  []byte
}

func parseResponse(packet []byte) (r response, err error) {
	f := fields{rest: packet}
	r.capabilities = binary.LittleEndian.Uint32(f.take(4))
	copy(r.settings[:], f.take(len(r.settings)))
	r.user = f.text()
	length := int(f.take(1)[0])
	r.proof = f.take(length)
	r.plugin = nativePassword
	if r.capabilities&capDatabase != 0 {
		r.database = f.text()
	}
	if r.capabilities&capPlugins != 0 {
		r.plugin = f.text()
	}
	if f.short || length > 250 || r.capabilities&capProtocol41 == 0 {
		return r, errNotMySQL
	}
	return r, nil
}

func (r response) bytes() []byte {
	packet := slices.Concat(binary.LittleEndian.AppendUint32(nil, r.capabilities), r.settings[:], []byte(r.user),
		[]byte{0, byte(len(r.proof))}, r.proof)
	if r.capabilities&capDatabase != 0 {
		packet = append(packet, r.database+"\x00"...)
	}
	return append(packet, r.plugin+"\x00"...)
}

// prove answers a challenge, or returns nil for a plugin that has none.
func prove(plugin, password string, challenge []byte) []byte {
	switch plugin {
	case nativePassword:
		once := sha1.Sum([]byte(password))
		twice := sha1.Sum(once[:])
		mask := sha1.Sum(slices.Concat(challenge, twice[:]))
		subtle.XORBytes(once[:], once[:], mask[:])
		return once[:]
	case cachingSHA2:
		once := sha256.Sum256([]byte(password))
		twice := sha256.Sum256(once[:])
		mask := sha256.Sum256(slices.Concat(twice[:], challenge))
		subtle.XORBytes(once[:], once[:], mask[:])
		return once[:]
	}
	return nil
}

// encrypt is how caching_sha2_password sends a password without TLS.
func encrypt(password string, challenge, keyPEM []byte) ([]byte, error) {
	block, _ := pem.Decode(keyPEM)
	if block == nil || len(challenge) == 0 {
		return nil, errNotMySQL
	}
	parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
	key, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return nil, errNotMySQL
	}
	masked := []byte(password + "\x00")
	for i := range masked {
		masked[i] ^= challenge[i%len(challenge)]
	}
	return rsa.EncryptOAEP(sha1.New(), rand.Reader, key, masked, nil)
}
