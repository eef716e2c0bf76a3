//go:build linux || darwin

package daemon

import (
	"context"
	"net"
	"os"
	"os/user"
	"runtime"
	"strconv"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/process"
)

// Computer is what a device's runner needs of the computer that it runs on.
type Computer interface {
	// Describe returns what the broker is told of the computer. Each call returns a new value.
	Describe() *devicelink.Device
	// Root is where the paths of commands and file calls begin.
	Root() runner.Root
	// DialContext connects to the broker, or to a proxy in front of it.
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	// Program returns the path of the runner's program, which an update replaces. After an error no update is taken.
	Program() (string, error)
	// LoginEnv returns the variables that the owner has after logging in. It is called once, as the runner starts.
	LoginEnv(ctx context.Context, say func(format string, args ...any)) []string
	// SessionEnv returns what a new session's commands get besides those. tmuxDir is the session's own.
	SessionEnv(login []string, tmuxDir string) []string
	// Launcher returns what starts one session's commands. It may keep a record of them in the file ledger.
	Launcher(ledger string) runner.Launcher
	// KeepAwake keeps the computer from sleeping, or lets it sleep again. AwakeStatus tells the owner how that went.
	KeepAwake(wanted bool)
	AwakeStatus() string
	// Notify shows a question on the owner's desktop, until they answer it there or ctx ends.
	Notify(context.Context, Question) (approved, answered bool)
}

// LocalComputer returns the computer that this process runs on.
func LocalComputer() Computer { return &localComputer{} }

type localComputer struct {
	net.Dialer
	awake inhibitor
}

func (*localComputer) Describe() *devicelink.Device {
	d := &devicelink.Device{
		OS:     runtime.GOOS,
		Arch:   runtime.GOARCH,
		User:   strconv.Itoa(os.Getuid()),
		Root:   os.Geteuid() == 0 || os.Getuid() == 0,
		Runner: version.String(),
	}
	d.Hostname, _ = os.Hostname()
	d.Home, _ = os.UserHomeDir()
	if account, err := user.Current(); err == nil {
		d.User = account.Username
	}
	return d
}

func (*localComputer) Root() runner.Root { return "" }

func (*localComputer) Program() (string, error) { return Program() }

func (*localComputer) LoginEnv(ctx context.Context, say func(string, ...any)) []string {
	return loginEnv(ctx, say)
}

func (*localComputer) SessionEnv(login []string, tmuxDir string) []string {
	return append(desktopEnv(login), tmuxEnv(login, tmuxDir)...)
}

func (*localComputer) Launcher(ledger string) runner.Launcher {
	return runner.NewLauncher(&process.Keeper{Ledger: ledger})
}

func (*localComputer) Notify(ctx context.Context, q Question) (approved, answered bool) {
	return notify(ctx, q)
}

func (c *localComputer) KeepAwake(wanted bool) { c.awake.hold(wanted) }

func (c *localComputer) AwakeStatus() string { return c.awake.status() }
