//go:build linux || darwin

package inprocess

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/runtime"
)

// Engine holds the sandboxes, which outlive a broker as they do in a real engine.
type Engine struct {
	// Keeping takes effect when a broker starts.
	Keeping Keeping

	dir string

	mu        sync.Mutex
	sandboxes map[string]*Sandbox
	makeup    makeup
}

// Sandbox is a machine that is served by a sandbox's real runner.
type Sandbox struct {
	*Machine
	Spec runtime.Spec
	// Link holds the runner's end of its link.
	Link *Host

	runner  *runner.Sandbox
	stop    func()
	stopped chan struct{}
}

// Sandboxes returns those of which anything is left, in no order.
func (e *Engine) Sandboxes() []*Sandbox {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.sandboxes))
}

func (e *Engine) find(id string) *Sandbox {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sandboxes[id]
}

func (e *Engine) create(ctx context.Context, spec runtime.Spec) error {
	makeup := e.currentMakeup()
	if makeup.pull != nil {
		if err := makeup.pull(ctx, spec); err != nil {
			return err
		}
	}
	if len(spec.Mounts) > 0 {
		return errors.New("this runtime has no mounts")
	}
	dir, err := e.openVolume(spec)
	if err == nil {
		err = makeWritable(dir)
	}
	if err != nil {
		return err
	}
	machine, err := newMachine(dir, layout.Hostname, makeup.programs)
	if err != nil {
		return err
	}
	s := &Sandbox{Machine: machine, Spec: spec, Link: &Host{}, stopped: make(chan struct{})}
	if err := s.boot(devicelink.Traits{Captures: !makeup.noCapture}, makeup.findings(spec)); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sandboxes[spec.ID] = s
	return nil
}

func makeWritable(root string) (err error) {
	for folder := range layout.Writable() {
		err = errors.Join(err, os.MkdirAll(filepath.Join(root, folder), 0o755))
	}
	return err
}

func (e *Engine) destroy(id string) error {
	e.mu.Lock()
	s := e.sandboxes[id]
	delete(e.sandboxes, id)
	e.mu.Unlock()
	if s == nil {
		return nil
	}
	s.Stop()
	s.close()
	if s.Spec.Volume == "" {
		// The runner may still be writing a snapshot. What that leaves goes with the test's folder.
		_ = tree.Remove(string(s.Root))
	}
	return nil
}

func (s *Sandbox) boot(traits devicelink.Traits, found findings) (err error) {
	s.runner, err = runner.NewSandbox(
		runner.SandboxConfig{BrokerKey: s.Spec.BrokerKey, Lease: s.Spec.Lease},
		runner.SandboxHost{
			Root:      s.Root,
			Processes: &launcher{machine: s.Machine},
			Env:       [][]string{{"PATH=" + binDir, "HOME=" + layout.Home, "USER=" + layout.User}},
			Traits:    traits,
			Inspector: found,
			Forward:   func([]devicelink.Forward) {}, // every connection goes to the gate, those to loopback too
		})
	if err != nil {
		return err
	}
	s.dial = func(_ context.Context, host string, port uint16) (io.ReadWriteCloser, error) {
		return s.runner.DialGate(devicelink.Destination{Host: host, Port: port, Proxy: host == ProxyHost})
	}
	s.dialAgent = func() (net.Conn, error) {
		near, far := connect(clientAddress, clientAddress)
		go func() {
			defer far.Close()
			s.runner.ForwardAgent(far)
		}()
		return near, nil
	}
	s.stop = sync.OnceFunc(func() {
		close(s.stopped)
		s.Link.Unplug() // first, as a runner that has died reports nothing
		s.runner.Close()
	})
	go func() {
		select {
		case <-s.runner.LeaseEnded():
			s.Stop()
		case <-s.stopped:
		}
	}()
	return nil
}

// ProxyHost is the name, with any port, at which a sandbox's programs reach the gate as an HTTP proxy.
const ProxyHost = "proxy"

// Stop ends the sandbox as the death of its first process would. Its files stay until it is destroyed.
func (s *Sandbox) Stop() { s.stop() }

// Stopped reports whether the sandbox has stopped.
func (s *Sandbox) Stopped() bool {
	select {
	case <-s.stopped:
		return true
	default:
		return false
	}
}

// driver is one broker's [runtime.Driver] for an engine. It stops working when that broker's host is unplugged.
type driver struct {
	engine *Engine
	host   *Host
}

var errUnreachable = errors.New("the engine cannot be reached")

func (driver) Info() runtime.Info {
	return runtime.Info{Name: "inprocess", DefaultImage: runtime.HostImage}
}

func (d driver) Create(ctx context.Context, spec runtime.Spec) ([]runtime.Warning, error) {
	if d.host.refuses() {
		return nil, errUnreachable
	}
	return nil, d.engine.create(ctx, spec)
}

func (d driver) Connect(_ context.Context, id string) (net.Conn, error) {
	s := d.engine.find(id)
	if s == nil || s.Stopped() {
		return nil, fmt.Errorf("%w: its runner has exited", runtime.ErrGone)
	}
	near, far := connect(clientAddress, clientAddress)
	if !d.host.own(near) || !s.Link.own(far) {
		return nil, errUnreachable
	}
	go s.runner.Serve(far)
	return near, nil
}

func (d driver) List(context.Context) (ids []string, _ error) {
	if d.host.refuses() {
		return nil, errUnreachable
	}
	for _, s := range d.engine.Sandboxes() {
		ids = append(ids, s.Spec.ID)
	}
	return ids, nil
}

func (d driver) Destroy(_ context.Context, id string) error {
	if d.host.refuses() {
		return errUnreachable
	}
	return d.engine.destroy(id)
}

func (driver) Close() error { return errors.New("the broker closed a driver that was only lent to it") }
