package confinement

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/lib/userns"
)

// The warden passes these descriptors on to the first process.
const callsFD, connectionsFD = 3, 4

// startWithin bounds a start, most of which is the walk through the folders.
const startWithin = 2 * time.Minute

var errNoNamespaces = errors.New("this kernel does not let this user confine commands")

// Start starts a confinement, and returns once its guards are in place. tell gets each [Notice], from one goroutine.
func Start(ctx context.Context, spec Spec, tell func(Notice)) (*Process, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startWithin, errors.New("looking through the folders took too long"))
	defer cancel()
	if err := errors.Join(checkKernel(spec.Network), spec.Check()); err != nil {
		return nil, err
	}
	var lastWords boundedText
	p, notices, warden, err := startWarden(spec, &lastWords)
	if err != nil {
		return nil, err
	}
	isGuarded := make(chan struct{})
	go func() {
		readNotices(notices, isGuarded, tell)
		close(p.ended)
		_ = warden.Wait()
		p.failure = explain(lastWords.String(), spec.Runner)
		close(p.exited)
	}()
	// The plan is made while the warden's program loads.
	plan, err := spec.plan(ctx)
	if err == nil {
		_ = json.NewEncoder(p.lifeline).Encode(plan) // a warden that has died has left its last words
		select {
		case <-isGuarded:
			return p, nil
		case <-p.exited:
			err = p.failure
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	_ = warden.Process.Kill()
	p.Stop()
	return nil, err
}

// startWarden starts the warden in new namespaces, with the capabilities that it needs in them. It waits for its plan.
func startWarden(spec Spec, lastWords io.Writer) (_ *Process, notices io.Reader, _ *exec.Cmd, _ error) {
	calls, farCalls, callsErr := unixconn.Pair(unixconn.Packets)
	connections, farConnections, connectionsErr := unixconn.Pair(unixconn.Packets)
	stdin, lifeline, pipeErr := os.Pipe()
	defer unixconn.CloseAll([]*os.File{farCalls, farConnections, stdin})
	if err := errors.Join(callsErr, connectionsErr, pipeErr); err != nil {
		return nil, nil, nil, err // the finalizers close the rest
	}
	p := &Process{Sockets: Sockets{calls, connections}, lifeline: lifeline, ended: make(chan struct{}), exited: make(chan struct{})}

	same := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	warden := exec.CommandContext(context.Background(), spec.Runner, WardenCommand)
	warden.Args[0] = "remit-runner"
	warden.Dir = "/"
	warden.Env = processEnv
	warden.Stdin = stdin
	warden.Stderr = lastWords
	warden.ExtraFiles = []*os.File{farCalls, farConnections}
	warden.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: same(os.Geteuid()),
		GidMappings: same(os.Getegid()),
		// The last lets the warden look into a folder that a command has closed.
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_DAC_OVERRIDE},
	}
	if spec.Network != devicelink.NetworkOwn {
		warden.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	}
	notices, err := warden.StdoutPipe()
	if err == nil {
		err = warden.Start()
	}
	if err != nil {
		close(p.ended)
		p.Stop()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil, nil, err
		}
		return nil, nil, nil, explain(fmt.Sprintf("%v: %v", errNoNamespaces, err), spec.Runner)
	}
	return p, notices, warden, nil
}

// processEnv keeps Go from holding files of the machine's cgroups open in the confinement.
var processEnv = []string{"GODEBUG=containermaxprocs=0,updatemaxprocs=0", "GOMAXPROCS=2"}

func readNotices(notices io.Reader, isGuarded chan<- struct{}, tell func(Notice)) {
	for decoder := json.NewDecoder(notices); ; {
		var notice Notice
		if decoder.Decode(&notice) != nil {
			return
		}
		if notice.Kind == guarded {
			close(isGuarded)
		} else {
			tell(notice)
		}
	}
}

// explain turns the last words of a warden into an error, with the remedy if there is one.
func explain(lastWords, runner string) error {
	cause, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(lastWords), "remit-runner: "), "\n")
	switch {
	case strings.Contains(cause, errNoNamespaces.Error()):
		appArmor := fmt.Sprintf("Give the runner one: put `profile remit-runner %s flags=(unconfined) { userns, }` "+
			"into /etc/apparmor.d/remit-runner, after the line `abi <abi/4.0>,`, and run `sudo systemctl reload apparmor`",
			tree.Resolve(runner))
		return fmt.Errorf("%s; %s", cause, userns.Remedy("/proc/sys", appArmor))
	case strings.Contains(cause, unix.ENOSYS.Error()):
		return fmt.Errorf("%s; a confinement needs Linux 5.12 or later", cause)
	}
	return errors.New(cmp.Or(cause, "the confinement ended as it began"))
}

// boundedText keeps the start of what is written to it.
type boundedText struct{ text []byte }

func (b *boundedText) String() string { return string(b.text) }

func (b *boundedText) Write(p []byte) (int, error) {
	const limit = 4 << 10
	b.text = append(b.text, p[:min(len(p), limit-len(b.text))]...)
	return len(p), nil
}
