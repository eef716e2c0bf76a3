//go:build linux || darwin

package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner/confinement"
)

// A confined session has two halves. The one outside follows the commands, takes the snapshots and asks the owner. The one
// inside is a [Session] too, which starts the commands and serves every call that looks at a file or a port
// (confinedinside.go). So no path that a command can change is ever followed outside.

// errand is what a socket that is passed into a confinement is for.
type errand byte

const (
	// errandCall carries one call of the link. It comes with a second socket, which is closed when the caller has gone.
	errandCall errand = 'c'
	// errandCommand starts a command, and then carries signals in and its status out.
	errandCommand errand = 'r'
	// errandIdle is answered with a byte if no process is left.
	errandIdle errand = 'i'
)

// passedConnection is sent out of a confinement, with the connection.
type passedConnection struct {
	// ToBroker says that an agent wants the broker, and not the gate.
	ToBroker bool                   `json:"toBroker,omitempty"`
	To       devicelink.Destination `json:"to"`
}

const (
	// insideWithin bounds each step that needs only the first process, which commands cannot stop.
	insideWithin = 20 * time.Second
	// A confinement in which nothing runs ends after idleAfter, or later if its start took long. The next one then guards
	// the folders as they are by then, and meanwhile the owner's own new files are not taken for a command's.
	idleAfter, idleShare = 5 * time.Second, 50
)

var errConfinementEnded = errors.New("the confinement has ended")

// ConfinedConfig is what [NewConfined] needs.
type ConfinedConfig struct {
	Spec confinement.Spec
	Tell func(confinement.Notice)
	// ToGate and ToBroker each serve a connection that a command has made. Either may be nil.
	ToGate   func(net.Conn, devicelink.Destination)
	ToBroker func(net.Conn)
}

// Confined is the way into a session's confinement, which it starts whenever that is needed.
type Confined struct {
	cfg ConfinedConfig
	// life ends with Close.
	life    context.Context //nolint:containedctx // A start outlives the call that needs it.
	endLife context.CancelFunc

	// mu is held while the confinement starts or stops. Only its own session waits for that.
	mu      sync.Mutex
	process *confinement.Process // nil while there is none
	traits  devicelink.Traits
	setup   *devicelink.Setup
	// uses counts the calls and commands under way.
	uses      int
	idleAfter time.Duration
	idleTimer *time.Timer
}

// NewConfined starts nothing yet.
func NewConfined(cfg ConfinedConfig) *Confined {
	c := &Confined{cfg: cfg}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.idleTimer = time.AfterFunc(time.Hour, c.stopIfIdle)
	c.idleTimer.Stop()
	return c
}

// Start starts the confinement now, and returns what its setup must suit.
func (c *Confined) Start() (devicelink.Traits, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isRunning() {
		return c.traits, nil
	}
	err := c.start()
	return c.traits, err
}

// use returns a running confinement, which does not end for idleness until done is called.
func (c *Confined) use() (_ *confinement.Process, done func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isRunning() {
		if err := c.start(); err != nil {
			return nil, nil, fmt.Errorf("commands cannot be confined here, and are not run unconfined: %w", err)
		}
	}
	c.uses++
	return c.process, sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.uses--
		c.idleTimer.Reset(c.idleAfter)
	}), nil
}

// isRunning is called with the lock held, as are start, stop and isIdle.
func (c *Confined) isRunning() bool {
	if c.process == nil {
		return false
	}
	select {
	case <-c.process.Ended():
		c.stop()
		return false
	default:
		return true
	}
}

func (c *Confined) start() error {
	if c.life.Err() != nil {
		return errConfinementEnded
	}
	began := time.Now()
	process, err := confinement.Start(c.life, c.cfg.Spec, c.cfg.Tell)
	if err != nil {
		return err
	}
	c.process = process
	c.traits, err = awaitGreeting(process)
	if err == nil && c.setup != nil {
		_, err = requestInside(process, c.setup)
	}
	if err != nil {
		c.stop()
		return err
	}
	c.idleAfter = max(idleAfter, idleShare*time.Since(began))
	go c.serveConnections(process)
	return nil
}

// greeting is the first process's first word.
type greeting struct {
	Traits devicelink.Traits `json:"traits"`
}

func awaitGreeting(process *confinement.Process) (devicelink.Traits, error) {
	var said greeting
	packet := make([]byte, 1<<10)
	_ = process.Calls.SetReadDeadline(time.Now().Add(insideWithin))
	n, err := process.Calls.Read(packet)
	if err != nil {
		return devicelink.Traits{}, process.Failure()
	}
	err = json.Unmarshal(packet[:n], &said)
	return said.Traits, err
}

func (c *Confined) stop() {
	if c.process != nil {
		c.process.Stop()
		c.process = nil
	}
}

func (c *Confined) stopIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.uses > 0:
	case c.isIdle():
		c.stop()
	default:
		c.idleTimer.Reset(c.idleAfter)
	}
}

// IsIdle reports whether the session has no process.
func (c *Confined) IsIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isIdle()
}

func (c *Confined) isIdle() bool {
	if !c.isRunning() {
		return true
	}
	conn, err := sendErrand(c.process, errandIdle)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(insideWithin))
	_, err = conn.Read(make([]byte, 1))
	return err == nil
}

// KillAll ends every process of the session. More can be started afterwards.
func (c *Confined) KillAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
}

// Close is KillAll for good.
func (c *Confined) Close() {
	c.endLife()
	c.KillAll()
	c.idleTimer.Stop()
}

// Suspend stops every process of the session where it is, until proceed is called.
func (c *Confined) Suspend() (proceed func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isRunning() {
		return func() {}
	}
	process := c.process
	if _, err := requestInside(process, devicelink.Suspend{}); err != nil {
		c.stop() // processes that cannot be stopped must not go on
	}
	return func() { _, _ = requestInside(process, devicelink.Continue{}) } // if it has ended, nothing is stopped
}

// setUp gives the setup to this confinement, and to each later one.
func (c *Confined) setUp(setup *devicelink.Setup) error {
	if !c.cfg.Spec.UsesGate() {
		return ErrUnknownCall
	}
	// A setup needs no consent, so it must not be a way to write into the owner's folders.
	for _, file := range setup.Files {
		if path.Dir(file.Path) != layout.Run {
			return fmt.Errorf("a setup cannot write %.200q", file.Path)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setup = setup
	if !c.isRunning() {
		return nil
	}
	_, err := requestInside(c.process, setup)
	return err
}

// serveConnections serves the connections that commands make, until the confinement ends.
func (c *Confined) serveConnections(process *confinement.Process) {
	slots := make(chan struct{}, devicelink.MaxGateConns)
	for packet := make([]byte, 4<<10); ; {
		slots <- struct{}{}
		n, files, err := unixconn.Receive(process.Connections, packet, 1)
		if err != nil {
			return
		}
		var passed passedConnection
		malformed := json.Unmarshal(packet[:n], &passed)
		go func() {
			defer func() { <-slots }()
			if len(files) == 1 && malformed == nil {
				c.serveConnection(passed, files[0])
			}
			unixconn.CloseAll(files)
		}()
	}
}

func (c *Confined) serveConnection(passed passedConnection, socket *os.File) {
	conn, err := net.FileConn(socket)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = socket.Close() // or the command would not see conn close
	switch {
	case passed.ToBroker && c.cfg.ToBroker != nil:
		c.cfg.ToBroker(conn)
	case !passed.ToBroker && c.cfg.ToGate != nil:
		c.cfg.ToGate(conn, passed.To)
	}
}
