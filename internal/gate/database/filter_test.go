package database

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

// noDrops refuses what it cannot read, and any statement with the word "drop".
type noDrops struct{ hasRefused bool }

func (j *noDrops) Decide(request Request) error {
	if request.Opaque == "" && !strings.Contains(request.SQL, "drop") {
		return nil
	}
	j.hasRefused = true
	return errors.New("refused")
}

func (*noDrops) CheckPrepared() error { return nil }

// However a client frames its messages, the server's own library finds no refused statement in what passes. With no
// refusal, what passes is what was sent.
func FuzzPostgresStatements(f *testing.F) {
	var pipeline []byte
	for _, message := range []pgproto3.FrontendMessage{
		&pgproto3.Query{String: "select 1"}, &pgproto3.Parse{Name: "a", Query: "drop table t"}, &pgproto3.Bind{},
		&pgproto3.Execute{}, &pgproto3.Sync{}, &pgproto3.Query{String: "drop table t"}, &pgproto3.FunctionCall{},
	} {
		pipeline, _ = message.Encode(pipeline)
		f.Add(slices.Clone(pipeline))
	}
	f.Fuzz(func(t *testing.T, fromClient []byte) {
		judge := new(noDrops)
		passed, _ := io.ReadAll(filterPostgres(script(fromClient), script(nil), judge).Client)
		if !judge.hasRefused && !bytes.HasPrefix(fromClient, passed) {
			t.Errorf("the server gets %q", passed)
		}
		server := pgproto3.NewBackend(bytes.NewReader(passed), io.Discard)
		server.SetMaxBodyLen(len(passed))
		for message, err := server.Receive(); err == nil; message, err = server.Receive() {
			var sql string
			switch message := message.(type) {
			case *pgproto3.Query:
				sql = message.String
			case *pgproto3.Parse:
				sql = message.Query
			case *pgproto3.FunctionCall:
				t.Error("the server is asked to call a function")
			}
			if strings.Contains(sql, "drop") {
				t.Errorf("the server is asked to run %q", sql)
			}
		}
	})
}

// The same holds for MySQL's packets.
func FuzzMySQLStatements(f *testing.F) {
	f.Add(slices.Concat(framed(0, []byte("\x03select 1")), framed(0, []byte("\x03drop table t"))), false)
	f.Add(slices.Concat(framed(0, []byte("\x16drop table t")), framed(0, []byte("\x17\xff\xff\xff\xff"))), false)
	f.Add(slices.Concat(framed(0, []byte("\x03\x00\x01drop table t")), framed(0, []byte("\x11root"))), true)
	f.Fuzz(func(t *testing.T, fromClient []byte, hasAttributes bool) {
		judge := new(noDrops)
		m := &mysqlFilter{filter: newFilter(script(fromClient)), refuse: errors.New, judge: judge, hasAttributes: hasAttributes}
		m.next = m.fromClient
		passed, _ := io.ReadAll(m)
		if !judge.hasRefused && !bytes.HasPrefix(fromClient, passed) {
			t.Errorf("the server gets %q", passed)
		}
		for len(passed) > mysqlHeader {
			size := int(binary.LittleEndian.Uint32(passed) & maxPacket)
			packet := passed[mysqlHeader:min(mysqlHeader+size, len(passed))]
			passed = passed[mysqlHeader+len(packet):]
			hasSQL := len(packet) > 0 && (packet[0] == comQuery || packet[0] == comPrepare)
			if hasSQL && bytes.Contains(packet, []byte("drop")) || bytes.HasPrefix(packet, []byte{comChangeUser}) {
				t.Errorf("the server gets the command %q", packet)
			}
		}
	})
}
