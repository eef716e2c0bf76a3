//go:build linux

package runner

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner/capture"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/process"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// interior is the half of a confined session that is inside.
type interior struct {
	session *Session
	sockets confinement.Sockets
	// commands counts those whose status has not been sent.
	commands sync.WaitGroup
}

// ServeConfined is the first process of a confinement, once it has given up its privileges. It returns when the process
// outside has closed its socket, and the kernel then ends every other process in there.
func ServeConfined(inside confinement.Inside, sockets confinement.Sockets) error {
	if os.Getpid() != 1 || privileged(0) {
		return errors.New("this is not the first process of a confinement, or its commands would have privileges")
	}
	reaper, err := process.NewReaper() // before shield, which takes the runner's files in /proc out of its reach
	if err != nil {
		return err
	}
	ownersUmask := syscall.Umask(0)
	if err := errors.Join(raiseOpenFiles(), shield()); err != nil {
		return err
	}
	syscall.Umask(ownersUmask)

	in := &interior{sockets: sockets}
	cfg := Config{
		WorkDir:   inside.WorkDir,
		Env:       [][]string{homeInstalls(inside.InstallPrefix), inside.Env},
		Processes: NewLauncher(reaper),
		Snapshots: &snapshot.Store{}, // no call here asks for one
	}
	var traits devicelink.Traits
	if inside.Network == devicelink.NetworkGate {
		traits = devicelink.Traits{Captures: capture.Installed(), NeedsRoots: layout.Roots() == ""}
		ports := &network{captured: traits.Captures, carry: func(conn net.Conn, to devicelink.Destination) {
			in.passOut(conn, passedConnection{To: to})
		}}
		if err := ports.start(); err != nil {
			return err
		}
		cfg.Env = append(cfg.Env, ports.variables())
		cfg.Forward = ports.forward
	}
	if inside.HasAgent {
		cfg.EnvFile = layout.SessionEnv
		err := listenUnix(layout.AgentSocket, func(conn net.Conn) { in.passOut(conn, passedConnection{ToBroker: true}) })
		if err != nil {
			return err
		}
	}
	in.session = NewSession(cfg)
	if err := json.NewEncoder(sockets.Calls).Encode(greeting{Traits: traits}); err != nil {
		return err
	}
	in.serveErrands()
	in.endCommands()
	return nil
}

func (in *interior) passOut(conn net.Conn, passed passedConnection) {
	socket, hasFile := conn.(interface{ File() (*os.File, error) })
	if !hasFile {
		return
	}
	f, err := socket.File()
	if err != nil {
		return
	}
	defer f.Close()
	packet, _ := json.Marshal(passed)
	_ = unixconn.Send(in.sockets.Connections, packet, f) // or the command sees its connection close
}

func (in *interior) serveErrands() {
	for kind := make([]byte, 1); ; {
		_, files, err := unixconn.Receive(in.sockets.Calls, kind, 2)
		if err != nil {
			return
		}
		var conns []*net.UnixConn
		for _, f := range files {
			if conn, err := unixconn.Open(f); err == nil {
				conns = append(conns, conn)
			}
		}
		if errand(kind[0]) == errandCommand {
			in.commands.Go(func() { in.serveErrand(errandCommand, conns) })
		} else {
			go in.serveErrand(errand(kind[0]), conns)
		}
	}
}

func (in *interior) serveErrand(kind errand, conns []*net.UnixConn) {
	switch {
	case kind == errandCall && len(conns) == 2:
		in.serveCall(conns[0], conns[1])
	case kind == errandCommand && len(conns) == 1:
		in.runCommand(conns[0])
	case kind == errandIdle && len(conns) == 1 && !othersLive():
		_, _ = conns[0].Write([]byte{1})
	}
	for _, conn := range conns {
		_ = conn.Close()
	}
}

func (in *interior) serveCall(conn, callerHere *net.UnixConn) {
	callerGone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, callerHere)
		close(callerGone)
	}()
	c := devicelink.LocalChannel(conn, callerGone)
	if first, err := c.Receive(); err == nil {
		Calls(in.session.Handle)(devicelink.Caller{}, first, c)
	}
}

// runCommand is the other end of [confinedCommand.start].
func (in *interior) runCommand(conn *net.UnixConn) {
	from, to := json.NewDecoder(conn), json.NewEncoder(conn)
	var command devicelink.Command
	if from.Decode(&command) != nil {
		return
	}
	p, failure := in.session.plan(&command)
	if failure == nil {
		failure = p.spawn()
	}
	if failure != nil {
		p.discard()
		_ = unixconn.Send(conn, []byte{0})
		_ = to.Encode(commandStarted{Failure: failure})
		return
	}
	files := filesOf(p.Streams)
	_ = unixconn.Send(conn, []byte{0}, files...) // if nobody is there, the command is killed below
	unixconn.CloseAll(files)
	_ = to.Encode(commandStarted{HasStdin: p.Stdin != nil})
	go func() {
		var sig syscall.Signal
		for from.Decode(&sig) == nil {
			p.Signal(sig)
		}
		p.Signal(syscall.SIGKILL) // which does nothing once it has exited
	}()
	_ = to.Encode(<-p.Exited)
}

// filesOf returns the files of real streams, with stdin last.
func filesOf(streams Streams) (files []*os.File) {
	for _, output := range streams.Outputs {
		if stream, isReal := output.(osStream); isReal {
			files = append(files, stream.File)
		}
	}
	if stream, isReal := streams.Stdin.(osStream); isReal {
		files = append(files, stream.File)
	}
	return files
}

func othersLive() bool { return syscall.Kill(-1, 0) == nil }

// endCommands gives the processes a chance to save their files and drop their locks, and reports how the commands ended.
func (in *interior) endCommands() {
	const chance = 300 * time.Millisecond
	_ = syscall.Kill(-1, syscall.SIGTERM)
	_ = syscall.Kill(-1, syscall.SIGCONT)
	for deadline := time.Now().Add(chance); othersLive() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	_ = syscall.Kill(-1, syscall.SIGKILL)
	reported := make(chan struct{})
	go func() {
		in.commands.Wait()
		close(reported)
	}()
	select {
	case <-reported:
	case <-time.After(chance):
	}
}
