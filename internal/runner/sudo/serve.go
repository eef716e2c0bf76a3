//go:build linux

// Package sudo is the sudo of a sandbox that has root.
//
// No program gains privileges in a sandbox, so the real one cannot work. This one hands its streams to the sandbox's first
// process, which starts the program as the other user. It then passes on signals, and exits as the program does.
//
// The client sends one byte with its three streams, a [process.Launch] in JSON, and then a number in JSON for each signal.
// The first process answers with one result.
package sudo

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner/process"
)

const (
	streamCount = 3
	// maxRequest is above what the kernel takes as a program's arguments and variables, with the usual limit on the stack.
	maxRequest = 4 << 20
	// askWithin is how long a client has to send its request. Its sandbox may be paused meanwhile.
	askWithin = time.Hour
)

// result is how a program ended, or why it did not start.
type result struct {
	Status syscall.WaitStatus `json:"status"`
	Error  string             `json:"error,omitempty"`
}

// Serve serves one client. The program is killed if the client goes away.
func Serve(conn net.Conn, start func(process.Launch, []*os.File) (process.Child, error)) {
	socket, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		return
	}
	_ = conn.SetReadDeadline(time.Now().Add(askWithin))
	_, streams, err := unixconn.Receive(socket, make([]byte, 1), streamCount)
	defer unixconn.CloseAll(streams)
	messages := json.NewDecoder(io.LimitReader(conn, maxRequest))
	var launch process.Launch
	if err != nil || len(streams) != streamCount || messages.Decode(&launch) != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	launch.Terminal = false // the client's session has it
	child, err := start(launch, streams)
	unixconn.CloseAll(streams) // or whoever reads the program's output would never see its end
	if err != nil {
		_ = json.NewEncoder(conn).Encode(result{Error: err.Error()})
		return
	}
	go func() {
		for signal := syscall.Signal(0); messages.Decode(&signal) == nil; {
			child.Signal(signal)
		}
		child.Signal(syscall.SIGKILL)
	}()
	_ = json.NewEncoder(conn).Encode(result{Status: <-child.Exited})
}
