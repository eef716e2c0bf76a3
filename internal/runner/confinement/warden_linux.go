package confinement

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner/capture"
)

// Ward is the warden's life. It starts the first process, sets the guards, and keeps them until that process has ended.
// Its plan comes on stdin, and its notices go to stdout.
func Ward() error {
	runtime.LockOSThread() // the first process is killed when the thread that started it ends
	// The last look through the folders must happen even when the process outside has died, or the machine is going down.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	first, planWriter, said, err := startFirstProcess()
	if err != nil {
		return err
	}
	// The warden runs git on what commands have written, and that needs no capability.
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	stdin := bufio.NewReader(os.Stdin)
	text, err := stdin.ReadBytes('\n')
	var p plan
	if err != nil || json.Unmarshal(text, &p) != nil {
		return errors.New("a warden is started by Remit alone")
	}
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		stop <- syscall.SIGTERM
	}()
	go func() {
		<-stop
		_ = first.Process.Kill()
	}()
	_, _ = planWriter.Write(text) // a first process that has died is found below
	if err := setUpNetwork(p.Network); err != nil {
		return err
	}
	_ = planWriter.Close()
	if _, err := bufio.NewReader(said).ReadString('\n'); err != nil {
		return first.Wait() // it has said why on stderr
	}

	notices := json.NewEncoder(os.Stdout)
	defer os.Stdout.Close() // sooner than the exit, which waits for the kernel to take the namespaces apart
	w, err := newWatch(&p, func(n Notice) { _ = notices.Encode(n) })
	if err != nil {
		return err
	}
	w.tell(Notice{Kind: guarded})
	exited := make(chan struct{})
	go func() {
		_ = first.Wait() // by then the kernel has ended all other processes of its namespace
		close(exited)
	}()
	// A sweep can take a while, and must not keep a guard waiting.
	var keeping errgroup.Group
	for _, keep := range []func(<-chan struct{}) error{w.renewUntil, w.sweepUntil} {
		keeping.Go(func() error {
			defer func() { _ = first.Process.Kill() }()
			return keep(exited)
		})
	}
	err = keeping.Wait()
	<-exited
	if err := errors.Join(err, w.renewAll(), w.sweeper.sweep()); err != nil {
		w.tell(Notice{Kind: Broken, Detail: err.Error()})
	}
	w.sweeper.compareIndexes()
	return nil
}

func startFirstProcess() (_ *exec.Cmd, plan io.WriteCloser, said io.Reader, _ error) {
	sockets := []*os.File{os.NewFile(callsFD, "calls"), os.NewFile(connectionsFD, "connections")}
	defer unixconn.CloseAll(sockets)
	// Whatever has leaked in from the owner's shell must not reach a command.
	if err := unix.CloseRange(callsFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, nil, nil, fmt.Errorf("closing descriptors: %w", err)
	}
	first := exec.CommandContext(context.Background(), "/proc/self/exe", InsideCommand)
	first.Args[0] = "remit-runner"
	first.Stderr = os.Stderr
	first.ExtraFiles = sockets
	first.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP,
		Pdeathsig:  syscall.SIGKILL,
	}
	plan, stdinErr := first.StdinPipe()
	said, stdoutErr := first.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr); err != nil {
		return nil, nil, nil, err
	}
	if err := first.Start(); err != nil {
		return nil, nil, nil, fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	return first, plan, said, nil
}

func setUpNetwork(network devicelink.Network) error {
	if network == devicelink.NetworkOwn {
		return nil
	}
	if network == devicelink.NetworkGate && capture.Install() == nil { // without it, commands get proxy variables
		return nil
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	return capture.CheckClosed()
}
