package gate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
)

// maxCandidates bounds the execs that a connection's record names.
const maxCandidates = 16

// sideExecs are the execs that can have made a connection on one side.
type sideExecs struct{ running, ended []string }

// BeginExec says that an exec runs on a side. Calling it again does nothing.
func (s *Session) BeginExec(side client.Side, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if execs := s.execs[side]; !slices.Contains(execs.running, id) {
		execs.running = append(execs.running, id)
		s.execs[side] = execs
	}
}

// EndExec says that an exec has ended. It may have left a process behind.
func (s *Session) EndExec(side client.Side, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	execs := s.execs[side]
	execs.running = slices.DeleteFunc(execs.running, func(running string) bool { return running == id })
	execs.ended = append(latest(execs.ended, maxCandidates-1), id)
	s.execs[side] = execs
}

func latest(ids []string, n int) []string { return slices.Clone(ids[max(len(ids)-n, 0):]) }

// account is what a connection has carried, for the record in which it ends.
type account struct {
	began      time.Time
	execID     string
	candidates []string
	// close writes the record, if the connection was admitted.
	close func()

	sent, received, statements atomic.Int64

	mu         sync.Mutex
	connectors []string
}

// openAccount notes who can have made the connection. The runner's word on that would be the sandbox's own.
func (c *connection) openAccount() {
	c.account.began = time.Now()
	c.account.close = func() {}
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	switch execs := c.session.execs[c.side]; len(execs.running) {
	case 0:
		c.account.candidates = slices.Clone(execs.ended)
	case 1:
		c.account.execID = execs.running[0]
	default:
		c.account.candidates = latest(execs.running, maxCandidates)
	}
}

func (a *account) noteConnector(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Contains(a.connectors, name) {
		a.connectors = append(a.connectors, name)
	}
}

// recordTraffic writes the closing record of a connection. The client has gone by then.
func (c *connection) recordTraffic() {
	a := &c.account
	a.mu.Lock()
	closed := client.ClosedConnection{
		Host: c.to.Host, Port: c.to.Port, Side: c.side, BytesSent: a.sent.Load(), BytesReceived: a.received.Load(),
		Duration: client.Duration(time.Since(a.began).Round(time.Microsecond)), ExecID: a.execID, Candidates: a.candidates,
		Connectors: slices.Clone(a.connectors), Statements: a.statements.Load(),
	}
	a.mu.Unlock()
	if problem, wasCut := errors.AsType[*client.Problem](context.Cause(c.ctx)); wasCut {
		closed.Cut = problem.Code
	}
	entry := c.auditEntry(fmt.Sprintf("%s: sent %s, received %s",
		c.to, plain.Bytes(closed.BytesSent), plain.Bytes(closed.BytesReceived)))
	entry.Kind = client.KindConnectionClosed
	entry.Thread = c.thread
	b := c.gate.audit.Begin()
	audit.Add(b, entry, closed)
	if err := b.Commit(context.WithoutCancel(c.ctx), nil); err != nil {
		c.gate.logger.ErrorContext(c.ctx, "cannot record what a connection has carried", "session", c.session.id,
			"to", c.to.String(), "bytesSent", closed.BytesSent, "error", err)
	}
}

// upstreamConn is a connection to the destination. It counts what really leaves, and not what the sandbox offers.
type upstreamConn struct {
	net.Conn
	connection      *connection
	cancelAutoClose func() bool
}

func (u *upstreamConn) Read(p []byte) (int, error) {
	n, err := u.Conn.Read(p)
	u.connection.account.received.Add(int64(n))
	return n, err
}

func (u *upstreamConn) Write(p []byte) (int, error) {
	c := u.connection
	if !c.session.limits.spendUpload(int64(len(p))) {
		problem := c.refuseUpload()
		c.cut(problem)
		return 0, problem
	}
	// Counted first, so that a connection which ends meanwhile is not recorded short.
	c.account.sent.Add(int64(len(p)))
	n, err := u.Conn.Write(p)
	c.account.sent.Add(int64(n - len(p)))
	return n, err
}

func (u *upstreamConn) CloseWrite() error { return duplex.CloseWrite(u.Conn) }

func (u *upstreamConn) Close() error {
	u.cancelAutoClose()
	return u.Conn.Close()
}

// countBypassed counts what the kernel has moved to and from the destination.
func (c *connection) countBypassed(read, written int64) {
	c.account.received.Add(read)
	c.account.sent.Add(written)
}

// spendUpload takes some bytes from what the session may still send, if it has that many.
func (l *limits) spendUpload(bytes int64) bool {
	if l.uploadBudget == 0 || l.uploaded.Add(bytes) <= int64(l.uploadBudget) {
		return true
	}
	l.uploaded.Add(-bytes)
	return false
}

func (l *limits) canUpload(bytes int64) bool {
	return l.uploadBudget == 0 || bytes <= int64(l.uploadBudget)-l.uploaded.Load()
}

func (c *connection) refuseUpload() *client.Problem {
	return c.refuse(client.CodeUploadLimit, "that would take what the session has sent past its limit of %s",
		c.session.limits.uploadBudget)
}

// loadUploaded counts what the session sent before it was woken, or before this broker had it. Session.loading is held.
func (s *Session) loadUploaded(ctx context.Context) error {
	if s.limits.uploadBudget == 0 || s.knowsUploaded {
		return nil
	}
	opened, _ := ids.TimeOf(s.id)
	traffic, err := s.gate.audit.Traffic(ctx, s.scope, client.AuditQuery{SessionID: s.id, Since: opened.Add(-time.Minute)})
	if err != nil {
		return err
	}
	for _, host := range traffic.Hosts {
		s.limits.uploaded.Add(host.BytesSent)
	}
	s.knowsUploaded = true
	return nil
}
