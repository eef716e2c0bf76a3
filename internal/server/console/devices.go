package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// visibleDevices returns those within a scope. With none, a member also sees the org's that they have been granted.
func (c *Console) visibleDevices(v *visit, in string) ([]client.DeviceStatus, error) {
	found, err := c.Catalog.Devices(v.ctx(), v.Who, in)
	if err != nil {
		return nil, err
	}
	if in != "" || v.Who.Role != client.RoleMember {
		return found.Devices, nil
	}
	chat, err := c.Catalog.DescribeScope(v.ctx(), v.Who, v.Own())
	if err != nil {
		return found.Devices, unlessRefused(err)
	}
	granted := slices.DeleteFunc(chat.Devices, func(d client.DeviceStatus) bool { return d.Scope == v.Own() })
	return append(found.Devices, granted...), nil
}

func (c *Console) devices(v *visit) error {
	devices, err := c.visibleDevices(v, v.Query("scope"))
	if err != nil {
		return err
	}
	v.refreshEvery = 3 * time.Second
	return show(v, "devices", "Devices", devices)
}

func (c *Console) device(v *visit) error {
	detail, err := c.Catalog.DescribeDevice(v.ctx(), v.Who, v.Query("scope"), v.Query("name"))
	if err != nil {
		return err
	}
	hides, err := c.Catalog.Hides(v.ctx(), detail.Ref)
	if err != nil {
		return err
	}
	v.refreshEvery = 2 * time.Second
	return show(v, "device", detail.Name, struct {
		*client.DeviceDetail
		Hides []client.Warning
	}{detail, hides})
}

func (*Console) invitePage(v *visit) error { return show(v, "invite", "Invite a device", struct{}{}) }

func (c *Console) invite(v *visit) (outcome, error) {
	if err := scope.CheckName(v.field("name")); err != nil {
		return outcome{}, inField("name", fault.Invalid("%v", err))
	}
	return c.inviteComputer(v, v.field("name"), false)
}

func (c *Console) inviteComputer(v *visit, name string, reassociate bool) (outcome, error) {
	invitation, err := c.Catalog.Invite(v.ctx(), v.Who, v.Query("scope"), name, client.InvitationRequest{}, reassociate, v.seen())
	return outcome{To: link("device/invitation", "receipt", v.receiptID), Invitation: invitation, MadeAt: time.Now()}, err
}

func (c *Console) invitation(v *visit) error {
	made, err := c.madeSecret(v)
	if err != nil || made.Invitation == nil {
		return cmp.Or(err, errSecretGone())
	}
	invitation := made.Invitation
	isOpen, err := c.Catalog.IsOpen(v.ctx(), invitation)
	if err != nil {
		return err
	}
	v.refreshEvery = 3 * time.Second
	return show(v, "invitation", "Connect "+invitation.Name, struct {
		*client.Invitation
		// Open says that it has not been used or replaced.
		Open bool
	}{invitation, isOpen})
}

type deviceChange struct {
	verb, effect string
	// state is empty for a change that makes an invitation.
	state client.DeviceState
}

var deviceChanges = map[string]deviceChange{
	"enable":      {"Enable", "Chats that have it can run commands on it again.", client.DeviceEnabled},
	"disable":     {"Disable", "All that runs on it ends, and turns fail until it is enabled.", client.DeviceDisabled},
	"revoke":      {"Revoke", "All that runs on it ends, and its key is never taken again.", client.DeviceRevoked},
	"reinvite":    {"Invite", "You get a new invitation, and any earlier one stops working.", ""},
	"reassociate": {"Re-associate", "It is cut off from its computer, and you get an invitation for another. Its grants and profiles stay.", ""},
}

func (c *Console) confirmDeviceChange(v *visit) error {
	change, known := deviceChanges[v.r.PathValue("change")]
	if !known {
		return errNoPage()
	}
	version, err := c.Catalog.Version(v.ctx(), v.Who, client.Ref{Kind: client.KindDevice, Scope: v.Query("scope"), Name: v.Query("name")})
	if err != nil {
		return err
	}
	return c.confirmForDevice(v, confirmation{Verb: change.verb, What: "the device " + v.Query("name"), Effect: change.effect, Was: version})
}

func (c *Console) confirmForDevice(v *visit, asks confirmation) error {
	d, err := c.Catalog.DescribeDevice(v.ctx(), v.Who, v.Query("scope"), v.Query("name"))
	if err != nil {
		return err
	}
	asks.Heading = "It affects the profiles that chose it"
	asks.Affects = d.Profiles
	asks.Back = link("device", "scope", d.Scope, "name", d.Name)
	if len(d.Profiles) == 0 {
		asks.Effect += " No profile has chosen it."
	}
	return confirm(v, asks)
}

func (c *Console) changeDevice(v *visit) (outcome, error) {
	change, known := deviceChanges[v.r.PathValue("change")]
	owner, name := v.Query("scope"), v.Query("name")
	if !known {
		return outcome{}, errNoPage()
	}
	if change.state == "" {
		return c.inviteComputer(v, name, v.r.PathValue("change") == "reassociate")
	}
	page := link("device", "scope", owner, "name", name)
	if d, err := c.Catalog.DescribeDevice(v.ctx(), v.Who, owner, name); err == nil && d.State == change.state {
		return nothingToDo(page, "The device %s was %s already.", name, change.state)
	}
	if _, err := c.Catalog.SetDeviceState(v.ctx(), v.Who, owner, name, change.state, v.seen()); err != nil {
		return outcome{}, err
	}
	return done(page, "The device %s is %s now.", name, change.state)
}
