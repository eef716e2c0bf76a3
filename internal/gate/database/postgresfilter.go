package database

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net"
	"regexp"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/jackc/pgx/v5/pgproto3"
)

// postgresFilter has a refused statement replaced by a word that is no SQL, and the server's complaint about that word by the
// refusal.
type postgresFilter struct {
	client, server *filter
	judge          Judge
	// refusals holds their texts, by those words.
	refusals *lru.Cache[string, string]
}

// postgresHeader is the length of a message's type and size.
const postgresHeader = 5

var refusedWord = regexp.MustCompile(`remit_refused_[A-Z2-7]{26}`)

func filterPostgres(client, server net.Conn, judge Judge) *Streams {
	const maxRefusals = 256
	p := &postgresFilter{client: newFilter(client), server: newFilter(server), judge: judge}
	p.refusals, _ = lru.New[string, string](maxRefusals) // which fails only for a size below 1
	p.client.next = p.fromClient
	p.server.next = p.fromServer
	return &Streams{Client: p.client, Server: p.server}
}

// peekPostgres returns the type and the whole size of the next message.
func peekPostgres(f *filter) (kind byte, size int, _ error) {
	header, err := f.in.Peek(postgresHeader)
	if err != nil {
		return 0, 0, err
	}
	length := int32(binary.BigEndian.Uint32(header[1:]))
	if length < postgresHeader-1 {
		return 0, 0, errors.New("that is not PostgreSQL's protocol")
	}
	return header[0], 1 + int(length), nil
}

func (p *postgresFilter) fromClient() error {
	const query, parse, bind, functionCall = 'Q', 'P', 'B', 'F'
	kind, size, err := peekPostgres(p.client)
	if err != nil {
		return err
	}
	request := tooLong
	var name []byte
	switch {
	case kind == bind:
		p.client.unread = size
		return p.judge.CheckPrepared()
	case kind == functionCall:
		request = Request{Opaque: "a call of a function by its number"}
		p.client.unread = size
	case kind != query && kind != parse:
		p.client.unread = size
		return nil
	case size > maxRead:
		p.client.unread = size
	default:
		message, err := p.client.hold(size)
		if err != nil {
			return err
		}
		sql := message[postgresHeader:]
		if kind == parse {
			name, sql, _ = bytes.Cut(sql, []byte{0})
		}
		sql, _, _ = bytes.Cut(sql, []byte{0})
		request = Request{SQL: string(sql)}
	}
	request.IsPrepared = kind == parse
	request.DetectHangUp = p.client.detectHangUp
	refusal := p.judge.Decide(request)
	if refusal == nil {
		return nil
	}
	word := "remit_refused_" + rand.Text()
	p.refusals.Add(word, refusal.Error())
	var failing pgproto3.FrontendMessage = &pgproto3.Query{String: word}
	if kind == parse {
		failing = &pgproto3.Parse{Name: string(name), Query: word}
	}
	encoded, err := failing.Encode(nil)
	return errors.Join(err, p.client.replace(encoded))
}

func (p *postgresFilter) fromServer() error {
	const errorResponse, maxComplaint, insufficientPrivilege = 'E', 4 << 10, "42501"
	kind, size, err := peekPostgres(p.server)
	if err != nil || kind != errorResponse || size > maxComplaint {
		p.server.unread = size
		return err
	}
	message, err := p.server.hold(size)
	text, isRefusal := p.refusals.Get(string(refusedWord.Find(message)))
	if err != nil || !isRefusal {
		return err
	}
	refusal := &pgproto3.ErrorResponse{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: insufficientPrivilege, Message: text}
	p.server.replacement, err = refusal.Encode(nil)
	return err
}
