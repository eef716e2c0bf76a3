//go:build linux || darwin

package inprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing/synctest"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/daemon"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

// Computer is a machine that can be enrolled as a device, and is then served by a device's real runner.
type Computer struct {
	*Machine
	// Host is the computer's on the broker's network.
	Host *Host
	// System is what its runner says of it. Change it while the runner is stopped.
	System devicelink.Device
	// State is its runner's folder.
	State daemon.State
	// Name and Owner are those of the device that it was last invited to be.
	Name, Owner string

	broker *Broker
	said   logBuffer
	reload chan os.Signal
	// stop ends the runner, and exited then yields what it returned. Both are nil while it has not been started.
	stop   context.CancelFunc
	exited chan error
}

// Computer returns a new computer, which is not enrolled.
func (b *Broker) Computer() *Computer {
	b.TB.Helper()
	hostname := fmt.Sprint("computer-", len(b.computers)+1)
	expect.OK(b.TB, os.Mkdir(b.Path(hostname), 0o755))
	c := &Computer{
		Machine: expect.Got(newMachine(b.Path(hostname), hostname, nil))(b.TB),
		Host:    b.Network.Host(),
		System:  devicelink.Device{OS: "linux", Arch: "amd64", Hostname: hostname, User: layout.User, Home: layout.Home},
		State:   daemon.State(b.Path(hostname + "-state")),
		broker:  b,
		reload:  make(chan os.Signal),
	}
	c.dial = func(ctx context.Context, host string, port uint16) (io.ReadWriteCloser, error) {
		return c.Host.DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	c.dialAgent = func() (net.Conn, error) { return nil, errors.New("a device has no agent side") }
	b.computers = append(b.computers, c)
	return c
}

// Laptop enrols a computer as the device laptop, and has the default org's sessions run on it.
func (b *Broker) Laptop() *Computer {
	b.TB.Helper()
	c := b.Computer().Enrol("laptop")
	b.Profile("runMode: device, device: laptop")
	b.Declare("{kind: Scope, name: default, devices: [laptop]}")
	return c
}

// Invite invites the computer to be the device NAME of the org default, or OWNER:NAME, and returns the token.
func (c *Computer) Invite(name string) string {
	b := c.broker
	b.TB.Helper()
	c.Owner = "default"
	c.Name = name
	if owner, name, owned := strings.Cut(name, ":"); owned {
		c.Owner = owner
		c.Name = name
	}
	return expect.Got(b.InviteDevice(b.TB.Context(), c.Owner, c.Name, client.InvitationRequest{}))(b.TB).Token
}

// Accept enrols the computer with an invitation's token, and returns the refusal.
func (c *Computer) Accept(token string) error {
	name, owner, err := c.State.Enrol(c.broker.TB.Context(), system{c}, token)
	if err == nil {
		c.Name = name
		c.Owner = owner
	}
	return err
}

// Enrol invites the computer as [Computer.Invite] does, enrols it, and starts its runner.
func (c *Computer) Enrol(name string) *Computer {
	c.broker.TB.Helper()
	expect.OK(c.broker.TB, c.Accept(c.Invite(name)))
	c.Start()
	return c
}

// Launch starts the runner, and does not wait for it to connect.
func (c *Computer) Launch() {
	ctx, stop := context.WithCancel(context.Background())
	exited := make(chan error, 1)
	c.stop = stop
	c.exited = exited
	go func() {
		exited <- c.State.Run(ctx, daemon.Options{Computer: system{c}, Reload: c.reload, Say: c.said.printLine})
	}()
}

// Start starts the runner, and waits until the device is online.
func (c *Computer) Start() {
	c.broker.TB.Helper()
	c.Launch()
	c.Await(client.PresenceOnline)
}

// Exit waits until the runner has exited, and returns why it did.
func (c *Computer) Exit() error {
	err := <-c.exited
	c.stop()
	c.stop = nil
	c.exited = nil
	return err
}

// Stop stops the runner in good order, as SIGTERM does, and waits until the device is offline.
func (c *Computer) Stop() {
	c.broker.TB.Helper()
	c.stop()
	expect.OK(c.broker.TB, c.Exit())
	c.Await(client.PresenceOffline)
}

// Crash stops the runner with no word to the broker, as SIGKILL does.
func (c *Computer) Crash() {
	c.broker.TB.Helper()
	c.Host.Unplug()
	defer c.Host.Plug()
	c.Stop()
}

// Configure changes the owner's settings, and returns once the runner has acted on them. It works only in a [Bubble].
func (c *Computer) Configure(change func(*daemon.Settings)) {
	tb := c.broker.TB
	tb.Helper()
	settings := expect.Got(c.State.Settings())(tb)
	change(&settings)
	expect.OK(tb, c.State.Configure(settings))
	c.Status()
}

// Status returns what `remit-runner status` would say of the running runner. It works only in a [Bubble].
func (c *Computer) Status() (status daemon.Status) {
	tb := c.broker.TB
	tb.Helper()
	c.reload <- syscall.SIGUSR1
	c.reload <- syscall.SIGUSR1 // which it takes once it has done all that the first asked for
	synctest.Wait()
	text := expect.Got(os.ReadFile(filepath.Join(string(c.State), "status.json")))(tb)
	expect.OK(tb, json.Unmarshal(text, &status))
	return status
}

// Said returns all that the runner has told its owner.
func (c *Computer) Said() string { return c.said.String() }

// Detail returns what the broker says of the device.
func (c *Computer) Detail() *client.DeviceDetail {
	b := c.broker
	b.TB.Helper()
	return expect.Got(b.DescribeDevice(b.TB.Context(), c.Owner, c.Name))(b.TB)
}

// Await waits until the broker gives the device a presence.
func (c *Computer) Await(presence client.Presence) {
	c.broker.TB.Helper()
	expect.Eventually(c.broker.TB, "the device is "+string(presence), func() bool {
		return c.Detail().Presence == presence
	})
}

// AwaitSleepers waits until the arguments of the computer's processes named sleep are as [Machine.Running] lists them.
func (c *Computer) AwaitSleepers(want string) {
	c.broker.TB.Helper()
	expect.Eventually(c.broker.TB, fmt.Sprintf("the sleepers are %q", want), func() bool {
		return c.Running("sleep") == want
	})
}

func (c *Computer) tearDown() {
	if c.stop != nil {
		c.stop()
		_ = c.Exit() // a test may have had it refused
	}
	c.Host.Close()
	c.close()
	if c.broker.TB.Failed() {
		c.broker.TB.Logf("the runner of %s said:\n%s", c.Hostname, c.Said())
	}
}

// system is a computer as its runner sees it.
type system struct{ *Computer }

func (s system) Describe() *devicelink.Device { return new(s.System) }
func (s system) Root() runner.Root            { return s.Machine.Root }

func (s system) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return s.Host.DialContext(ctx, network, address)
}

func (system) Program() (string, error) { return "", errors.New("it is a part of a test") }

func (s system) LoginEnv(context.Context, func(string, ...any)) []string {
	return []string{"PATH=" + binDir, "HOME=" + s.System.Home, "USER=" + s.System.User}
}

func (system) SessionEnv([]string, string) []string                              { return nil }
func (system) Notify(context.Context, daemon.Question) (approved, answered bool) { return false, false }

func (s system) Launcher(string) runner.Launcher { return &launcher{machine: s.Machine} }

// A computer in memory never sleeps.
func (system) KeepAwake(bool)      {}
func (system) AwakeStatus() string { return "" }
