//go:build linux || darwin

// Package ownercli has the commands of remit-runner that a device's owner uses.
package ownercli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/daemon"
)

// Usage lists the commands.
const Usage = `On a device:
  remit-runner connect TOKEN [flags]       enrol this computer, and run
  remit-runner run                         run in the foreground
  remit-runner install | uninstall         run as a service; or stop, and forget the broker
  remit-runner status | log [-f]           what it is doing; what ran, when, and for which chat
  remit-runner pause | resume              end all its commands and go offline; or come back
  remit-runner config [flags]              what commands may have, whom it accepts, and when it asks you
  remit-runner approve | deny [ID]         answer what is waiting for you
  remit-runner diff | undo [SESSION [TURN]]   see or take back what a turn has changed
`

// A command adds its flags to a set, and returns what to do once they are parsed.
type command func(*pflag.FlagSet) func(context.Context, daemon.State) error

func simple(do func(daemon.State) error) command {
	return func(*pflag.FlagSet) func(context.Context, daemon.State) error {
		return func(_ context.Context, s daemon.State) error { return do(s) }
	}
}

var commands = map[string]command{
	"connect":         connect,
	"run":             run,
	"status":          status,
	"log":             log,
	"config":          config,
	"approve":         answer(true),
	"deny":            answer(false),
	"diff":            diff,
	"undo":            undo,
	"install":         simple(install),
	"uninstall":       simple(uninstall),
	"pause":           simple(pause(true)),
	"resume":          simple(pause(false)),
	"enrol":           enrol,
	daemon.TryCommand: simple(func(s daemon.State) error { return s.Try(context.Background()) }),
	daemon.EnvCommand: simple(func(daemon.State) error { return daemon.PrintEnv() }),
}

// maxArguments is how many each command takes, if any. A mail program may have broken a token into many.
var maxArguments = map[string]int{"connect": math.MaxInt, "enrol": math.MaxInt, "approve": 1, "deny": 1, "diff": 2, "undo": 2}

// Has reports whether name is one of the commands.
func Has(name string) bool { return commands[name] != nil }

// FlagSets returns the flags of every command, by its name.
func FlagSets() map[string]*pflag.FlagSet {
	sets := map[string]*pflag.FlagSet{}
	for name, addFlags := range commands {
		sets[name] = pflag.NewFlagSet(name, pflag.ContinueOnError)
		addFlags(sets[name])
	}
	return sets
}

// Main runs one of the commands.
func Main(name string, args []string) error {
	set := pflag.NewFlagSet("remit-runner "+name, pflag.ContinueOnError)
	set.Usage = func() { fmt.Printf("%s\n%s", Usage, set.FlagUsages()) }
	do := commands[name](set)
	switch err := set.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		return nil
	case err != nil:
		return err
	case set.NArg() > maxArguments[name]:
		return fmt.Errorf("unexpected argument %q", set.Arg(maxArguments[name]))
	}
	state, err := daemon.UserState()
	if err != nil {
		return err
	}
	return do(context.Background(), state)
}

func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "remit-runner: "+plain.Line(fmt.Sprintf(format, args...)))
}

const notice = `
Chats that are granted this device run commands as you, with your files, logins and
network. They can read each other's files, which are under ~/Remit/sessions. When a
session ends, or you pause the runner, what it started ends too, and windows that it
opened may close. See what ran with "remit-runner log", stop it with "remit-runner pause",
and confine it or choose whom to accept with "remit-runner config".

`

const confinedNotice = `
Chats that are granted this device run commands in the confinement above. See what ran
with "remit-runner log", see and take back changes with "remit-runner diff" and "undo",
stop it with "remit-runner pause", and change any of this with "remit-runner config".

`

// enrolWith enrols the computer with the token in a command's arguments, once the owner's limits are in place.
func enrolWith(ctx context.Context, s daemon.State, limits *limitFlags) (name, owner string, _ error) {
	set := limits.set
	if set.NArg() == 0 {
		return "", "", errors.New("give the token that `remit device invite` printed")
	}
	token := strings.Join(set.Args(), "")
	invitation, err := devicelink.ParseToken(token)
	if err != nil {
		return "", "", err
	}
	switch {
	case limits.isAnyGiven():
		err = configure(s, limits.apply)
	case set.NFlag() == 0 && isInteractive() && !s.IsEnrolled():
		err = offerConfinement(s, invitation.URL, os.Stdin)
	}
	if err != nil {
		return "", "", err
	}
	return s.Enrol(ctx, daemon.LocalComputer(), token)
}

// enrol is the first half of connect, for a download that is not to be kept if the token is refused.
func enrol(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	limits := addLimitFlags(set)
	return func(ctx context.Context, s daemon.State) error {
		_, _, err := enrolWith(ctx, s, limits)
		return err
	}
}

func connect(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	asService := set.Bool("install", false, "then run as a service, where there is a service manager")
	limits := addLimitFlags(set)
	return func(ctx context.Context, s daemon.State) error {
		name, owner, err := enrolWith(ctx, s, limits)
		if err != nil {
			return err
		}
		say("this computer is the device %s in %s", name, owner)
		if settings, _ := s.Settings(); settings.Confinement == nil {
			fmt.Fprint(os.Stderr, notice)
		} else {
			_ = printFields(describeConfinement(settings.Confinement))
			fmt.Fprint(os.Stderr, confinedNotice)
		}
		if *asService {
			err = install(s)
			if err == nil {
				return nil
			}
			say("%v, so the runner stays in the foreground", err)
		}
		return serve(ctx, s, "run")
	}
}

func run(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	asService := set.Bool("service", false, "exit with 0 if the broker refuses the device, so as not to be restarted")
	return func(ctx context.Context, s daemon.State) error {
		err := serve(ctx, s, os.Args[1:]...)
		if refusal, final := errors.AsType[daemon.Refused](err); final && *asService {
			say("%v", refusal)
			return nil
		}
		return err
	}
}

func serve(ctx context.Context, s daemon.State, again ...string) error {
	// The live heap is tiny, so by default a transfer would be collected all the time.
	debug.SetGCPercent(800)
	debug.SetMemoryLimit(256 << 20)
	stops := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // nohup means what it says
		stops = append(stops, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, stops...)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stderr is no reason to die
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGUSR1)
	return s.Run(ctx, daemon.Options{
		Computer: daemon.LocalComputer(),
		Cores:    runner.NewCores(runtime.NumCPU()),
		Reload:   reload,
		Say:      say,
		Again:    again,
	})
}

func install(s daemon.State) error {
	path, err := s.Install()
	if err == nil {
		say("running as a service whenever you are logged in: %s", path)
	}
	return err
}

func uninstall(s daemon.State) error {
	err := s.Uninstall()
	if program, _ := daemon.Program(); err == nil {
		say("stopped, and no longer enrolled. The files in ~/Remit, the log in %s and the program %s are yours to delete",
			s, program)
	}
	return err
}
