//go:build linux || darwin

package ownercli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/daemon"
)

// limitFlags say what commands may have, and what the owner is asked. connect and config both take them.
type limitFlags struct {
	set                   *pflag.FlagSet
	folders, env, unguard []string
	network, ask          string
	unconfined            bool
}

func addLimitFlags(set *pflag.FlagSet) *limitFlags {
	f := &limitFlags{set: set}
	set.StringSliceVar(&f.folders, "folders", nil, "confine commands to their work directory and these `DIR[:ro],...`")
	set.StringVar(&f.network, "network", "", "confine commands to a `NETWORK`: own (the default), none, or gate for what the profile allows")
	set.StringSliceVar(&f.env, "env", nil, "confine commands, and give them your variables with these `NAMES`")
	set.StringSliceVar(&f.unguard, "unguard", nil, "in those folders, lift the `GUARDS` on secrets, git or settings")
	set.BoolVar(&f.unconfined, "unconfined", false, "give commands all your files, variables and network again")
	set.StringVar(&f.ask, "ask", "", "hold work for your own approval `WHEN`: never, irreversible or always")
	return f
}

func (f *limitFlags) isAnyGiven() bool {
	return slices.ContainsFunc([]string{"folders", "network", "env", "unguard", "unconfined", "ask"}, f.set.Changed)
}

// apply changes the settings as the flags say.
func (f *limitFlags) apply(settings *daemon.Settings) error {
	before := *settings
	confines := slices.ContainsFunc([]string{"folders", "network", "env"}, f.set.Changed)
	switch {
	case f.unconfined && (confines || f.set.Changed("unguard")):
		return errors.New("--unconfined does not go with --folders, --network, --env or --unguard")
	case f.unconfined:
		settings.Confinement = nil
	case confines || (f.set.Changed("unguard") && settings.Confinement != nil):
		changed, err := f.change(settings.Confinement)
		if err != nil {
			return err
		}
		settings.Confinement = &changed
	case f.set.Changed("unguard"):
		return errors.New("--unguard is for a confinement, and there is none; see --folders")
	}
	if f.set.Changed("ask") {
		settings.Ask = daemon.Ask(strings.ToLower(strings.TrimSpace(f.ask)))
		if settings.Ask == "never" {
			settings.Ask = daemon.AskNever
		}
	}
	stopUpdatesIfLimited(before, settings)
	return nil
}

func (f *limitFlags) change(before *devicelink.Confinement) (c devicelink.Confinement, err error) {
	c.Network = devicelink.NetworkOwn
	if before != nil {
		c = *before
	}
	if f.set.Changed("folders") {
		c.Folders, err = confinement.ParseFolders(f.folders)
	}
	if f.set.Changed("network") {
		c.Network = devicelink.Network(strings.ToLower(strings.TrimSpace(f.network)))
	}
	if f.set.Changed("env") {
		c.Env = nil
		for _, name := range f.env {
			c.Env = append(c.Env, strings.TrimSpace(name))
		}
	}
	if f.set.Changed("unguard") {
		c.Unguarded = confinement.ParseGuards(f.unguard)
	}
	return c, err
}

// stopUpdatesIfLimited turns updates off when the owner first sets a limit. An update is a program of the broker's choosing,
// which nothing confines.
func stopUpdatesIfLimited(before daemon.Settings, settings *daemon.Settings) {
	isLimited := func(s daemon.Settings) bool { return s.Confinement != nil || s.Ask != daemon.AskNever }
	if isLimited(*settings) && !isLimited(before) {
		settings.Updates = false
	}
}

// sayWhatLimitsMean follows a change of the settings.
func sayWhatLimitsMean(before, after daemon.Settings) {
	if before.Updates && !after.Updates && (after.Confinement != nil || after.Ask != daemon.AskNever) {
		say("updates are off, since the broker could send any program as one; `remit-runner config --updates on` trusts it with that")
	}
	if shortfall := confinement.Shortfall(); shortfall != "" && after.Confinement != nil {
		say("warning: %s", shortfall)
	}
	if after.Ask != before.Ask && after.Ask != daemon.AskNever && after.Confinement == nil {
		say("warning: with no confinement, a command that has run can answer later questions itself; see --folders")
	}
}

// describeConfinement says what commands get, for a confinement that may be nil.
func describeConfinement(c *devicelink.Confinement) [][2]string {
	if c == nil {
		return [][2]string{{"Confinement", "none"}}
	}
	var folders, unguarded []string
	for _, folder := range c.Folders {
		folders = append(folders, confinement.FolderText(folder))
	}
	for _, guard := range c.Unguarded {
		unguarded = append(unguarded, string(guard))
	}
	return [][2]string{
		{"Folders", cmp.Or(strings.Join(folders, ", "), "only each session's own")},
		{"Network", string(c.Network)},
		{"Variables", strings.Join(c.Env, ", ")},
		{"Unguarded", strings.Join(unguarded, ", ")},
	}
}

const offer = `
Chats that are granted this device will run commands on it, as you.

  1  Confined: only the folders that you name, and only the hosts that the chat's
     profile allows. Secret files in them are hidden. Your other files, your
     logins and your desktop are out of reach.
  2  Not confined: all your files, logins and network.
  3  Do not connect.

`

// isInteractive reports whether a person can be asked.
func isInteractive() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// offerConfinement tells the owner what commands will have, and lets them choose before the computer connects.
func offerConfinement(s daemon.State, broker string, in io.Reader) error {
	lines := bufio.NewScanner(in)
	prompt := func(text string) (string, error) {
		fmt.Fprint(os.Stderr, text)
		if !lines.Scan() {
			return "", errors.New("there was no answer, so this computer has not connected")
		}
		return strings.TrimSpace(lines.Text()), nil
	}
	fmt.Fprintf(os.Stderr, "This connects the computer to the broker at %s.%s", plain.Line(broker), offer)
	if runtime.GOOS != "linux" {
		fmt.Fprint(os.Stderr, "Only Linux can confine commands, so 1 is not possible here.\n\n")
	}
	for {
		choice, err := prompt("Choose 1, 2 or 3: ")
		if err != nil {
			return err
		}
		var confined *devicelink.Confinement
		switch choice {
		case "1":
			named, err := prompt("Folders, with commas between, and :ro after one to only read (or none): ")
			if err != nil {
				return err
			}
			confined = &devicelink.Confinement{Network: devicelink.NetworkGate}
			if named != "" && named != "none" {
				confined.Folders, err = confinement.ParseFolders(strings.Split(named, ","))
			}
			if err != nil {
				say("%v", err)
				continue
			}
		case "2":
		case "3":
			return errors.New("this computer has not connected")
		default:
			continue
		}
		err = configure(s, func(settings *daemon.Settings) error {
			before := *settings
			settings.Confinement = confined
			stopUpdatesIfLimited(before, settings)
			return nil
		})
		if err == nil {
			return nil
		}
		say("%v", err)
	}
}

// configure changes the owner's settings.
func configure(s daemon.State, change func(*daemon.Settings) error) error {
	before, err := s.Settings()
	if err != nil {
		return err
	}
	after := before
	if err := change(&after); err != nil {
		return err
	}
	if err := s.Configure(after); err != nil {
		return err
	}
	sayWhatLimitsMean(before, after)
	return nil
}
