package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/cli/foreground"
	"github.com/remit-exec/remit/internal/cli/here"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/snapshot"
	"github.com/remit-exec/remit/runtime"
)

// hereFlags are those of `remit run --here`.
type hereFlags struct {
	on, acceptSettings               bool
	secrets, ports, folders, unguard []string
}

func (f *hereFlags) register(set *pflag.FlagSet) {
	set.BoolVar(&f.on, "here", false, "run in this project, at its real path, with your toolchains and nothing else of yours")
	set.StringArrayVar(&f.secrets, "secret", nil, "with --here: send a variable's secret to one host only, as `VARIABLE=HOST`")
	set.StringArrayVarP(&f.ports, "publish", "p", nil, "with --here: reach `[LOCAL:]PORT` from this computer")
	set.StringSliceVar(&f.folders, "folders", nil, "with --here: give commands `DIR[:ro]` too")
	set.StringSliceVar(&f.unguard, "unguard", nil, "with --here: lift the `GUARDS` on secrets, git or settings")
	set.BoolVar(&f.acceptSettings, "accept-settings", false, "with --here: accept the project's "+confinement.SettingsFile+" as it is")
}

// check refuses the flags that do not go with --here, or that need it.
func (f *hereFlags) check(set *pflag.FlagSet) error {
	names, why := []string{"secret", "publish", "folders", "unguard", "accept-settings"}, "goes with --here"
	if f.on {
		names, why = []string{"volume", "image", "mode", "runtime", "from", "device", "user", "side"}, "does not go with --here"
	}
	for _, name := range names {
		if set.Changed(name) {
			return fmt.Errorf("--%s %s", name, why)
		}
	}
	if f.on && isRemote() {
		return fmt.Errorf("--here works only with a broker inside this process; unset %s and %s to use one", envURL, envToken)
	}
	return nil
}

func (f *hereFlags) settings(hosts []string) (here.Settings, error) {
	settings := here.Settings{Hosts: hosts, Secrets: map[string]string{}, Folders: f.folders, Unguard: f.unguard}
	for _, secret := range f.secrets {
		variable, host, _ := strings.Cut(secret, "=")
		if settings.Secrets[variable] != "" {
			return settings, fmt.Errorf("--secret %.80s is given twice; a variable's secret goes to one host", variable)
		}
		settings.Secrets[variable] = host
	}
	for _, port := range f.ports {
		settings.Ports = append(settings.Ports, here.Port(port))
	}
	return settings, nil
}

// hereRun is one `remit run --here`.
type hereRun struct {
	flags   *runFlags
	process *foreground.Process
	project here.Project
	memory  here.Memory
	// terminal is nil if nobody can be asked.
	terminal *here.Terminal
	settings here.Settings
	confined devicelink.Confinement
	slot     *here.Slot
	driver   *here.Driver
}

func (f *runFlags) runHere(ctx context.Context, process *foreground.Process, req client.ExecRequest) error {
	r := &hereRun{flags: f, process: process, terminal: here.OpenTerminal()}
	if err := r.readSettings(ctx); err != nil {
		return err
	}
	connectors, err := secretConnectors(r.settings.Secrets)
	if err != nil {
		return err
	}
	runnerPath, err := broker.FindRunner(os.Getenv(envRunner))
	if err != nil {
		return err
	}
	if r.slot, err = r.project.TakeSlot(); err != nil {
		return err
	}
	defer closeAndSay(r.slot)
	r.driver = here.NewDriver(r.project, r.slot, r.confined, runnerPath)
	defer closeAndSay(r.driver)

	cfg, err := localConfig("", f.rules)
	if err != nil {
		return err
	}
	cfg.Runtime.Driver = r.driver
	cfg.Attended = f.egress != client.EgressNone && (r.terminal != nil || len(r.memory.Approved) > 0)
	b, err := broker.Open(ctx, cfg)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer closeAndSay(b)
	sessionID, err := r.openSession(ctx, b.Client(), connectors)
	if err != nil {
		return err
	}
	return r.run(ctx, b.Client(), sessionID, req)
}

// readSettings finds the project, and joins the flags to its settings and to what the person has allowed before.
func (r *hereRun) readSettings(ctx context.Context) (err error) {
	if r.project, err = here.Find(); err != nil {
		return err
	}
	if r.memory, err = r.project.Recall(); err != nil {
		return err
	}
	given, err := r.flags.here.settings(r.flags.hosts)
	if err != nil {
		return err
	}
	accepted, err := r.acceptedSettings(ctx)
	if err != nil {
		return err
	}
	r.settings = accepted.With(here.Settings{Hosts: r.memory.Hosts}).With(given)
	folders, err := confinement.ParseFolders(r.settings.Folders)
	if err != nil {
		return err
	}
	r.confined = r.project.Confinement(folders, confinement.ParseGuards(r.settings.Unguard))
	r.confined.Env = r.settings.Env
	return confinement.CheckForm(r.confined)
}

// acceptedSettings returns the project's own settings if the person has accepted them as they are, or does so now.
func (r *hereRun) acceptedSettings(ctx context.Context) (here.Settings, error) {
	settings, err := r.project.ReadSettings()
	wishes := settings.Describe()
	if err != nil || len(wishes) == 0 || settings.Digest() == r.memory.Settings {
		return settings, err
	}
	isAccepted := r.flags.here.acceptSettings
	if !isAccepted && r.terminal != nil {
		lines := []string{"remit: " + r.project.SettingsFile() + " would let commands"}
		for _, wish := range wishes {
			lines = append(lines, "  "+wish)
		}
		choice, err := r.terminal.Ask(ctx, lines, []string{"accept this version", "run without it"})
		if err != nil {
			return here.Settings{}, cmp.Or(context.Cause(ctx), err)
		}
		isAccepted = choice == 0
	}
	if !isAccepted {
		say("%s is not in effect, since you have not accepted this version of it; read it, and pass --accept-settings",
			confinement.SettingsFile)
		return here.Settings{}, nil
	}
	return settings, r.project.Remember(func(m *here.Memory) { m.Settings = settings.Digest() })
}

func (r *hereRun) openSession(ctx context.Context, c *client.Client, connectors []client.Connector) (id string, _ error) {
	if r.flags.egress == "" || r.flags.egress == client.EgressAllowlist {
		r.flags.hosts = r.settings.Hosts
	}
	in, err := r.flags.configure(ctx, c)
	if err == nil {
		err = grantSecrets(ctx, c, in, connectors)
	}
	if err := cmp.Or(err, r.driver.Started(ctx)); err != nil {
		return "", err
	}
	session, err := c.OpenSession(ctx, client.SessionRequest{Scope: in})
	if err != nil {
		return "", err
	}
	if session.Error != nil {
		return "", session.Error
	}
	for _, warning := range session.Warnings {
		if warning.Code != runtime.WarningLimitNotEnforced { // which is so by design
			say("warning: %s", warning.Message)
		}
	}
	if shortfall := confinement.Shortfall(); shortfall != "" {
		say("warning: %s", shortfall)
	}
	var hidden []string
	for _, notice := range r.driver.Notices() {
		hidden = append(hidden, r.project.Relative(notice.Path))
	}
	if len(hidden) > 0 {
		say("hiding %s; --unguard secrets shows such files", here.List(hidden))
	}
	if _, err := os.Stat(r.project.MemoryFile()); err != nil && len(r.confined.Unguarded) == 0 { // the project's first run
		say("git's hooks and config, and editors' and agents' settings, are read-only; --unguard git or settings lifts that")
	}
	return session.ID, r.project.NoteRun(r.slot.NewRun(session.ID, r.confined))
}

// run runs the command with the person at hand, and then says what it has done.
func (r *hereRun) run(ctx context.Context, c *client.Client, sessionID string, req client.ExecRequest) error {
	for _, port := range r.settings.Ports {
		listener, inside, err := publish(ctx, c, sessionID, client.SideExec, "127.0.0.1", string(port))
		if err != nil {
			return err
		}
		defer listener.Close()
		say("port %d is at %s", inside, listener.Addr())
	}
	req.Cwd = tree.From(r.project.Cwd, req.Cwd)
	req.Env["SHELL"] = cmp.Or(req.Env["SHELL"], layout.Shim)
	if r.terminal != nil {
		r.process.Stdout, r.process.Stderr = r.terminal.Pausing(os.Stdout), r.terminal.Pausing(os.Stderr)
		if isTerminal(os.Stdin) {
			r.process.Stdin = r.terminal
		}
	}
	r.process.PersonAtHand = true
	r.process.Ended = nil

	questions := &here.Questions{Project: r.project, Client: c, Terminal: r.terminal, Redraw: r.process.Redraw, Say: say}
	asking, stopAsking := context.WithCancel(ctx)
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		questions.Serve(asking, sessionID, r.memory)
	}()
	r.process.Finishing = func() {
		stopAsking()
		<-answered
	}
	status := r.process.Run(ctx, c, sessionID, req, r.flags.command.TTY || (isTerminal(os.Stdin) && isTerminal(os.Stdout)))
	if err := r.summarize(context.WithoutCancel(ctx), c, sessionID); err != nil {
		say("what the run has done cannot be shown: %v", err)
	}
	return exitStatus(status)
}

func (r *hereRun) summarize(ctx context.Context, c *client.Client, sessionID string) error {
	// What the command has left running may still change files, and those changes are the run's too.
	watched := func() {}
	if !r.driver.IsIdle() {
		watched = r.slot.Snapshots.Watch(snapshot.Key{Session: sessionID, ID: sessionID}, r.project.Dir, nil)
	}
	_ = r.driver.Close()
	watched()

	summary := here.Summary{Project: r.project, SessionID: sessionID, Notices: r.driver.Notices()}
	var changesErr, reachedErr, refusedErr error
	summary.Changes, changesErr = r.slot.History(r.project, sessionID, devicelink.History{})
	summary.Reached, reachedErr = here.Hosts(ctx, c, sessionID, client.VerdictAllow)
	summary.Refused, refusedErr = here.Hosts(ctx, c, sessionID, client.VerdictDeny)
	if err := errors.Join(changesErr, reachedErr, refusedErr); err != nil {
		return err
	}
	for _, line := range summary.Lines() {
		say("%s", line)
	}
	run := r.slot.NewRun(sessionID, r.confined)
	if len(summary.Changes.Changes) == 0 {
		return r.project.ForgetRun(run)
	}
	return r.project.NoteRun(run)
}
