package confinement

import (
	"errors"
	"net"
	"os"
	"time"
)

// Sockets join the first process to the process outside. Each carries packets, with descriptors.
type Sockets struct {
	// Calls brings work in. When it is closed, the first process ends the commands, and exits.
	Calls *net.UnixConn
	// Connections takes the commands' connections out.
	Connections *net.UnixConn
}

// Process is a running confinement, seen from outside.
type Process struct {
	Sockets
	// lifeline is the warden's stdin. When it is closed, the warden kills the first process.
	lifeline *os.File
	// ended is closed once no command is left, and the warden has looked through the folders a last time.
	ended chan struct{}
	// exited is closed when the warden has gone. failure then has its last words.
	exited  chan struct{}
	failure error
}

// Failure returns why a confinement has ended by itself.
func (p *Process) Failure() error {
	select {
	case <-p.exited:
		return p.failure
	case <-time.After(endWithin):
		return errors.New("its first process does not answer")
	}
}

// Ended is closed when the confinement has ended.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// The first process has endWithin to end the commands in good order, and the warden then has sweepWithin.
const endWithin, sweepWithin = 2 * time.Second, time.Minute

// Stop ends every process in the confinement.
func (p *Process) Stop() {
	_ = p.Calls.Close()
	select {
	case <-p.ended:
	case <-time.After(endWithin):
	}
	_ = p.lifeline.Close()
	select {
	case <-p.ended:
	case <-time.After(sweepWithin):
	}
	_ = p.Connections.Close()
}
