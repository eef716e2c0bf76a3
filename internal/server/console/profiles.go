package console

import (
	"cmp"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

// RunModes reports whether run modes are switched on. While they are off, no page shows a run mode.
func (v *visit) RunModes() (bool, error) { return v.console.Catalog.RunModes(v.ctx()) }

type profileTable struct {
	*visit
	Profiles []client.Profile
}

// ProfileTable returns what the template of that name takes.
func (v *visit) ProfileTable(profiles []client.Profile) profileTable {
	return profileTable{v, profiles}
}

func (c *Console) profiles(v *visit) error { return c.list(v, client.KindProfile) }

func (c *Console) profile(v *visit) (err error) {
	var data struct {
		*client.ProfileDetail
		// Setup is nil unless the profile has one. Hides says that it hides the org's of the same name.
		Setup *client.Setup
		Hides []client.Warning
	}
	data.ProfileDetail, err = c.Catalog.DescribeProfile(v.ctx(), v.Who, v.Query("scope"), v.Query("name"))
	if err != nil {
		return err
	}
	p := data.Profile
	if len(p.Setup) > 0 && v.May(string(policies.SetupRead), p.Scope, "") {
		data.Setup, err = c.Sessions.Setup(v.ctx(), v.Who, p.Scope, p.Name)
		v.refreshEvery = 3 * time.Second
	}
	if err != nil {
		return err
	}
	data.Hides, err = c.Catalog.Hides(v.ctx(), p.Ref)
	if err != nil {
		return err
	}
	return show(v, "profile", p.Name, data)
}

func (c *Console) runSetup(v *visit) (outcome, error) {
	owner, name := v.Query("scope"), v.Query("name")
	setup, err := c.Sessions.Setup(v.ctx(), v.Who, owner, name)
	switch {
	case err != nil:
		return outcome{}, err
	case setup.State == client.SetupRunning:
		return nothingToDo(v.from(), "The setup is running already.")
	case setup.SessionID != v.field("was"):
		return nothingToDo(v.from(), "The setup has run again since you opened the page, so it was not begun once more.")
	}
	_, err = c.Sessions.RunSetup(v.ctx(), v.Who, owner, name)
	if err != nil {
		return outcome{}, err
	}
	return done(v.from(), "The setup has begun. Any earlier environment serves until it has succeeded.")
}

func bindProfile(v *visit) (*form, *client.Profile, error) {
	f, p, err := openForm(v, client.KindProfile, func(r *client.Resources) []client.Profile { return r.Profiles },
		func(p *client.Profile) *client.Ref { return &p.Ref })
	if err != nil {
		return nil, nil, err
	}
	runModes, err := v.RunModes()
	if err != nil {
		return nil, nil, err
	}
	// A form that was shown while run modes were off has no such field, and must not reset the mode.
	if runModes && (f.typed == nil || f.typed.Has("runMode")) {
		choice(f, "runMode", &p.RunMode, client.ModeSandbox)
		text(f, "device", &p.Device)
		if p.RunMode != client.ModeDevice {
			p.Device = ""
		}
	}
	bindEgress(f, p)
	text(f, "image", &p.Image)
	text(f, "agentImage", &p.AgentImage)
	number(f, "cpus", &p.Limits.CPUs)
	number(f, "memory", &p.Limits.Memory)
	number(f, "disk", &p.Limits.Disk)
	number(f, "pids", &p.Limits.Pids)
	number(f, "upload", &p.Limits.Upload)
	number(f, "idle", &p.Timeouts.Idle)
	number(f, "maxLife", &p.Timeouts.MaxLife)
	number(f, "paused", &p.Timeouts.Paused)
	number(f, "keepFiles", &p.Timeouts.KeepFiles)
	choice(f, "irreversible", &p.Irreversible, client.IrreversibleFlag)
	checkbox(f, "persistent", &p.Persistent)
	text(f, "template", &p.Template)
	yaml(f, "setup", &p.Setup)
	yaml(f, "onStart", &p.OnStart)
	yaml(f, "env", &p.Env)
	if v.IsAdministrator() {
		checkbox(f, "root", &p.Root)
		text(f, "ociRuntime", &p.OCIRuntime)
		yaml(f, "mounts", &p.Mounts)
	}
	return f, p, nil
}

func bindEgress(f *form, p *client.Profile) {
	choice(f, "level", &p.Egress.Level, client.EgressNone)
	words(f, "hosts", &p.Egress.Hosts)
	yaml(f, "rules", &p.Egress.Rules)
	yaml(f, "routes", &p.Routes)
	if p.Egress.Level == client.EgressAllowlist || f.typed == nil {
		return
	}
	const hint = "Choose Allowlist, or empty that field if its entries are to go."
	level := cmp.Or(p.Egress.Level, client.EgressNone)
	if len(p.Egress.Hosts) > 0 {
		f.refuse("hosts", hint, "the level %s has no list of hosts, so these would be erased", level)
	}
	if len(p.Egress.Rules) > 0 {
		f.refuse("rules", hint, "the level %s has no parts of hosts, so these would be erased", level)
	}
}

func (c *Console) profileForm(v *visit) error {
	f, p, err := bindProfile(v)
	if err != nil {
		return err
	}
	data := struct {
		*form
		Devices *client.DeviceChoices
		// Chat is nil unless the profile is a member's, which has a ceiling.
		Chat *client.ScopeDetail
	}{form: f}
	data.Devices, err = c.Catalog.DeviceChoices(v.ctx(), v.Who, p.Scope, v.Query("name"))
	if err == nil && scope.Scope(p.Scope).Kind() == scope.Direct {
		data.Chat, err = c.Catalog.DescribeScope(v.ctx(), v.Who, p.Scope)
	}
	if err != nil {
		return err
	}
	return show(v, "profile-form", f.title(), data)
}

func (*Console) saveProfile(v *visit) (outcome, error) {
	f, p, err := bindProfile(v)
	if err != nil {
		return outcome{}, err
	}
	return save(f, p, link("profile", "scope", p.Scope, "name", p.Name))
}
