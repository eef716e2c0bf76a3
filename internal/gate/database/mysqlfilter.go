package database

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/lib/plain"
)

// A client's commands.
const (
	comInitDB      = 0x02
	comQuery       = 0x03
	comChangeUser  = 0x11
	comPrepare     = 0x16
	comExecute     = 0x17
	comBulkExecute = 0xfa
)

// harmlessCommands do nothing to the data: quit, list fields, statistics, ping, send long data, close, reset, set option,
// fetch, and reset the connection.
var harmlessCommands = []byte{0x01, 0x04, 0x09, 0x0e, 0x18, 0x19, 0x1a, 0x1b, 0x1c, 0x1f}

// A packet of maxPacket bytes goes on in the next one.
const mysqlHeader, maxPacket = 4, 1<<24 - 1

// mysqlFilter reads a client that has logged in. It stops it from logging in again as someone else, and has a refused
// statement replaced by a SIGNAL.
type mysqlFilter struct {
	*filter
	refuse func(why string) error
	// judge may be nil.
	judge                                       Judge
	hasAttributes, backslashesEscape, isMariaDB bool

	// continues says that the next packet is more of the last one.
	continues bool
	// refusedPrepare is the refusal of the last statement to be prepared, if it was refused.
	refusedPrepare error
}

func (m *mysqlFilter) fromClient() error {
	header, err := m.in.Peek(mysqlHeader)
	if err != nil {
		return err
	}
	size := int(header[0]) | int(header[1])<<8 | int(header[2])<<16
	isCommand := header[3] == 0 && size > 0
	isMore := m.continues
	m.continues = size == maxPacket
	m.unread = mysqlHeader + size
	switch {
	case m.judge != nil && isMore, m.judge == nil && !isCommand:
		return nil
	case !isCommand:
		return m.refuse("a packet is out of order")
	}
	start, err := m.in.Peek(mysqlHeader + min(size, 5))
	switch {
	case err != nil:
		return err
	case start[mysqlHeader] == comChangeUser:
		return m.refuse("a connection cannot change its user")
	case m.judge == nil:
		return nil
	}
	return m.judgeCommand(start[mysqlHeader], string(start[mysqlHeader+1:]), size)
}

// judgeCommand is given the first bytes of the command's argument.
func (m *mysqlFilter) judgeCommand(command byte, argument string, size int) error {
	const lastPrepared = "\xff\xff\xff\xff" // with which MariaDB's clients run a statement before they have its id
	request := tooLong
	switch {
	case slices.Contains(harmlessCommands, command):
		return nil
	case (command == comExecute || command == comBulkExecute) && argument == lastPrepared && m.refusedPrepare != nil:
		return m.signal(m.refusedPrepare)
	case command == comExecute || command == comBulkExecute:
		return m.judge.CheckPrepared()
	case command != comQuery && command != comPrepare && command != comInitDB:
		request = Request{Opaque: fmt.Sprintf("the command %#02x of MySQL's protocol", command)}
	case size <= maxRead:
		m.unread = 0
		packet, err := m.hold(mysqlHeader + size)
		if err != nil {
			return err
		}
		request = m.requestOf(command, packet[mysqlHeader+1:])
	}
	request.IsPrepared = command == comPrepare
	request.BackslashesEscape = m.backslashesEscape
	request.DetectHangUp = m.detectHangUp
	refusal := m.judge.Decide(request)
	if command == comPrepare {
		m.refusedPrepare = refusal
	}
	if refusal == nil {
		return nil
	}
	return m.signal(refusal)
}

// noAttributes begins a query that has none, where the two ends have agreed on attributes.
const noAttributes = "\x00\x01"

func (m *mysqlFilter) requestOf(command byte, argument []byte) Request {
	switch {
	case command == comInitDB:
		return Request{SQL: "USE `" + strings.ReplaceAll(string(argument), "`", "``") + "`"}
	case command == comQuery && m.hasAttributes:
		sql, hasNone := bytes.CutPrefix(argument, []byte(noAttributes))
		if !hasNone {
			return Request{Opaque: "a query with attributes"}
		}
		argument = sql
	}
	return Request{SQL: string(argument)}
}

func (m *mysqlFilter) query(sql string) []byte {
	if m.hasAttributes {
		sql = noAttributes + sql
	}
	return append([]byte{comQuery}, sql...)
}

// signal has the server answer the command with a refusal.
func (m *mysqlFilter) signal(refusal error) error {
	if m.continues { // the client would expect another number on the answer
		return errors.Join(refusal, errors.New("the statement is over 16 MiB"))
	}
	limit := 128
	if m.isMariaDB {
		limit = 500
	}
	// The end has the code and the decision's id.
	text := refusal.Error()
	if end := strings.LastIndex(text, " ["); len(text) > limit && end > 0 {
		text = plain.Cut(text[:end], max(limit-len(text[end:])-len("…"), 10)) + text[end:]
	}
	// No setting of the session changes how these characters are read.
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '\'' || r == '\\' {
			return ' '
		}
		return r
	}, text)
	const commandDenied = 1142
	packet := m.query(fmt.Sprintf("SIGNAL SQLSTATE '42000' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = '%.*s'", commandDenied, limit, text))
	return m.replace(append(binary.LittleEndian.AppendUint32(nil, uint32(len(packet))), packet...))
}
