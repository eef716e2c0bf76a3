//go:build linux

package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/capture"
	"github.com/remit-exec/remit/internal/runner/process"
)

// The delays between attempts to reach the broker's socket.
const firstRedial, longestRedial = 5 * time.Millisecond, 250 * time.Millisecond

// ServeSandbox is the first process of a sandbox. It returns when its lease runs out, and the
// kernel then ends every other process in there.
func ServeSandbox(cfg SandboxConfig) error {
	if os.Getpid() != 1 {
		return errors.New("this command is only for the first process of a sandbox")
	}
	// containerd 1.6 closes a container's log when stdout ends, and so can lose last words that are still on stderr.
	if err := unix.Dup3(unix.Stdout, unix.Stderr, 0); err != nil {
		return fmt.Errorf("joining stderr to stdout: %w", err)
	}
	if cfg.Lease <= 0 {
		return fmt.Errorf("a lease of %s would end the sandbox at once", cfg.Lease)
	}
	if cfg.Sealed {
		if err := checkSeal(); err != nil {
			return err
		}
	}
	if cfg.Pids > 0 {
		if err := unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: cfg.Pids, Max: cfg.Pids}); err != nil {
			return fmt.Errorf("limiting the processes: %w", err)
		}
	}
	if cfg.Capture {
		_ = capture.Install() // without it, commands get proxy variables
	}
	reaper, err := process.NewReaper() // before dropPrivileges, which takes the runner's files in /proc out of its reach
	if err != nil {
		return err
	}
	if err := dropPrivileges(cfg.Become, keptCapabilities(cfg.Root)); err != nil {
		return err
	}
	s, err := openSandbox(cfg, reaper)
	if err != nil {
		return err
	}
	if err := listenUnix(layout.AgentSocket, s.ForwardAgent); err != nil {
		return err
	}
	if cfg.Root {
		if err := listenUnix(layout.SudoSocket, func(conn net.Conn) { s.session.serveSudo(reaper, conn) }); err != nil {
			return err
		}
	}
	if !cfg.Relay {
		go dialBroker(s)
	} else if err := listenUnix(layout.RelaySocket, s.Serve); err != nil {
		return err
	}
	fmt.Println(layout.Ready)
	<-s.LeaseEnded()
	return fmt.Errorf("no broker for %s, so the lease has run out", cfg.Lease)
}

// openSandbox returns a runner of real processes, whose connections it carries to the gate.
func openSandbox(cfg SandboxConfig, reaper *process.Reaper) (*Sandbox, error) {
	ports := &network{captured: capture.Installed()}
	var rootEnv []string
	if cfg.Root {
		rootEnv = []string{"HOME=" + layout.RootHome, "USER=root", "LOGNAME=root"}
	}
	s, err := NewSandbox(cfg, SandboxHost{
		RootEnv:   rootEnv,
		Cores:     NewCores(2),
		Processes: NewLauncher(reaper),
		Inspector: kernelInspector{pidsByUser: int64(cfg.Pids), hasRoot: cfg.Root},
		Traits:    devicelink.Traits{Captures: ports.captured, NeedsRoots: layout.Roots() == ""},
		Forward:   ports.forward,
		Env: [][]string{
			{"LC_CTYPE=C.UTF-8"}, // LANG would do, but makes every program load a dozen files as it starts
			homeInstalls(path.Dir(layout.HomeBin)),
			os.Environ(),
			ports.variables(),
			{
				"PATH=" + cmp.Or(os.Getenv("PATH"), layout.SystemPath) + ":" + layout.Bin + ":" + layout.HomeBin,
				"HOME=" + layout.Home,
				"USER=" + layout.User, "LOGNAME=" + layout.User,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	ports.carry = s.CarryToGate
	return s, ports.start()
}

// homeInstalls returns the variables with which global installs go to the home, since the image is read-only. pip goes
// there by itself, once Debian's refusal is lifted. npm gets its prefix from a file, as nvm refuses one in a variable.
func homeInstalls(npmPrefix string) []string {
	variables := []string{"PIP_BREAK_SYSTEM_PACKAGES=1"}
	var config []byte
	for _, name := range []string{"/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"} { // the image's, which it replaces
		settings, _ := tree.ReadFile(name, 1<<20)
		config = append(append(config, settings...), '\n')
	}
	config = fmt.Appendf(config, "prefix=%s\n", npmPrefix)
	if os.WriteFile(layout.NPMConfig, config, 0o644) == nil {
		variables = append(variables, npmInstallsAtHome)
	}
	return variables
}

// dialBroker keeps a sandbox linked over the broker's socket.
func dialBroker(s *Sandbox) {
	retry := backoff.New(firstRedial, longestRedial)
	for {
		if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: layout.LinkSocket}); err == nil {
			s.Serve(conn)
			retry.Reset()
		}
		retry.Wait(context.Background())
	}
}
