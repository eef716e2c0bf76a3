//go:build linux || darwin

package runner

import (
	"io"
	"net"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/runner/process"
)

// Launcher starts the programs of one session. [NewLauncher] returns the one that starts real processes.
type Launcher interface {
	// Prepare makes a program's streams, and starts nothing yet.
	Prepare(process.Launch, Wiring) (Program, Streams, error)
	// DialPort connects to a port on the loopback that the programs share.
	DialPort(port uint16) (net.Conn, error)
	// KillAll ends every process of the session. More can be started afterwards.
	KillAll()
	// Suspend stops every process of the session where it is, until proceed is called.
	Suspend() (proceed func())
}

// Wiring says which streams a program gets.
type Wiring struct {
	// Stdin gives the program an input that the runner writes. Without it, the program reads nothing.
	Stdin bool
	// Terminal, if it is set, makes one terminal of that size the program's input and its only output.
	Terminal *devicelink.TerminalSize
}

// Program is a program that is ready to start.
type Program interface {
	// Start starts it. Where the kernel refuses, the error is its errno.
	Start() (process.Child, error)
	// Discard closes all the streams of a program that has not started.
	Discard()
}

// Streams are the runner's ends of a program's streams.
type Streams struct {
	// Stdin is nil if the program reads nothing.
	Stdin Input
	// Outputs are stdout and stderr, or the terminal alone.
	Outputs []Output
}

// Input is the runner's end of a program's stdin.
type Input interface {
	io.WriteCloser
	SetWriteDeadline(time.Time) error
	// Resize sets the size of a terminal.
	Resize(devicelink.TerminalSize)
}

// Output is the runner's end of a stream that a program writes.
type Output interface {
	io.ReadCloser
	SetReadDeadline(time.Time) error
	// ReadNow reads what is there, without waiting for more. It returns 0 if nothing is.
	ReadNow([]byte) int
}
