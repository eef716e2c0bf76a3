package console

import (
	"cmp"

	"github.com/remit-exec/remit/client"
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

func (c *Console) profile(v *visit) error {
	detail, err := c.Catalog.DescribeProfile(v.ctx(), v.Who, v.Query("scope"), v.Query("name"))
	if err != nil {
		return err
	}
	return show(v, "profile", detail.Profile.Name, detail)
}

func (c *Console) editProfile(v *visit) error {
	f, p, err := openForm(v, client.KindProfile, func(r *client.Resources) []client.Profile { return r.Profiles },
		func(p *client.Profile) *client.Ref { return &p.Ref })
	if err != nil {
		return err
	}
	runModes, err := v.RunModes()
	if err != nil {
		return err
	}
	// A form that was shown while run modes were off has no such field, and must not reset the mode.
	if runModes && (!v.posted() || v.r.PostForm.Has("runMode")) {
		p.RunMode = cmp.Or(p.RunMode, client.ModeSandbox)
		text(f, "runMode", &p.RunMode)
		text(f, "device", &p.Device)
		if p.RunMode != client.ModeDevice {
			p.Device = ""
		}
	}
	p.Egress.Level = cmp.Or(p.Egress.Level, client.EgressNone)
	text(f, "level", &p.Egress.Level)
	words(f, "hosts", &p.Egress.Hosts)
	yaml(f, "rules", &p.Egress.Rules)
	if p.Egress.Level != client.EgressAllowlist { // whose fields are hidden then
		p.Egress.Hosts = nil
		p.Egress.Rules = nil
	}
	yaml(f, "routes", &p.Routes)
	text(f, "image", &p.Image)
	text(f, "agentImage", &p.AgentImage)
	number(f, "cpus", &p.Limits.CPUs)
	number(f, "memory", &p.Limits.Memory)
	number(f, "disk", &p.Limits.Disk)
	number(f, "pids", &p.Limits.Pids)
	number(f, "idle", &p.Timeouts.Idle)
	number(f, "maxLife", &p.Timeouts.MaxLife)
	number(f, "paused", &p.Timeouts.Paused)
	number(f, "keepFiles", &p.Timeouts.KeepFiles)
	text(f, "template", &p.Template)
	checkbox(f, "persistent", &p.Persistent)
	if saved(f, p) {
		return v.redirect(link("profile", "scope", p.Scope, "name", p.Name, "done", "saved"))
	}
	devices, err := c.Catalog.DeviceChoices(v.ctx(), v.Who, p.Scope, v.Query("name"))
	if err != nil {
		return err
	}
	return show(v, "profile-form", f.title(), struct {
		*form
		Devices *client.DeviceChoices
	}{f, devices})
}
