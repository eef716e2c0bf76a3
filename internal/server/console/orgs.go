package console

import (
	"cmp"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

func (c *Console) orgs(v *visit) error {
	found, err := c.Catalog.List(v.ctx(), v.Who, client.Ref{})
	if err != nil {
		return err
	}
	data := struct {
		Orgs []client.Org
		// Owners holds their names, by org.
		Owners map[string][]string
	}{found.Orgs, map[string][]string{}}
	for _, m := range found.Members {
		if m.Role == client.RoleOwner {
			data.Owners[m.Scope] = append(data.Owners[m.Scope], m.Name)
		}
	}
	return show(v, "orgs", "Orgs", data)
}

func (c *Console) org(v *visit) error {
	name := v.Query("name")
	found, err := c.Catalog.List(v.ctx(), v.Who, client.Ref{Scope: name})
	if err != nil {
		return err
	}
	if name == "" || len(found.Orgs) == 0 {
		return fault.NotFound("org", name)
	}
	data := struct {
		client.Org
		Start *firstSteps
	}{Org: found.Orgs[0]}
	if v.IsAdministrator() {
		data.Start, err = c.firstStepsOf(v, name, found)
	}
	if err != nil {
		return err
	}
	return show(v, "org", name, data)
}

func bindOrg(v *visit) (*form, *client.Org, error) {
	f, org, err := openForm(v, client.KindOrg, func(r *client.Resources) []client.Org { return r.Orgs },
		func(org *client.Org) *client.Ref { return &org.Ref })
	if err != nil {
		return nil, nil, err
	}
	words(f, "privateRanges", &org.PrivateRanges)
	words(f, "images", &org.Images)
	number(f, "sessions", &org.Quotas.Sessions)
	number(f, "execs", &org.Quotas.Execs)
	number(f, "requestsPerMinute", &org.Quotas.RequestsPerMinute)
	number(f, "storage", &org.Quotas.Storage)
	return f, org, nil
}

func (*Console) orgForm(v *visit) error {
	f, _, err := bindOrg(v)
	if err != nil {
		return err
	}
	return show(v, "org-form", f.title(), f)
}

func (*Console) saveOrg(v *visit) (outcome, error) {
	f, org, err := bindOrg(v)
	if err != nil {
		return outcome{}, err
	}
	return save(f, org, link("org", "name", org.Name))
}

func bindSettings(v *visit) (*form, *client.Settings, error) {
	pick := func(r *client.Resources) []client.Settings {
		if r.Settings == nil {
			return nil
		}
		return []client.Settings{*r.Settings}
	}
	f, settings, err := openForm(v, client.KindSettings, pick, func(s *client.Settings) *client.Ref { return &s.Ref })
	if err != nil {
		return nil, nil, err
	}
	settings.RunModes = cmp.Or(settings.RunModes, new(true))
	checkbox(f, "runModes", settings.RunModes)
	return f, settings, nil
}

func (*Console) settingsForm(v *visit) error {
	f, _, err := bindSettings(v)
	if err != nil {
		return err
	}
	return show(v, "settings-form", f.title(), f)
}

func (*Console) saveSettings(v *visit) (outcome, error) {
	f, settings, err := bindSettings(v)
	if err != nil {
		return outcome{}, err
	}
	return save(f, settings, link("orgs"))
}
