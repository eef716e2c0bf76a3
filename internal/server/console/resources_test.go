//go:build linux || darwin

package console_test

import (
	"regexp"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

const tracker = "{kind: Connector, name: tracker, scope: acme, type: http, url: 'https://tracker.example', secret: {value: x-first}}"

func TestARotatedSecretIsNeverDroppedInSilence(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		const form = "connector/edit?scope=acme&name=tracker"
		b.open(form).fill("secret", "x-second").fill("placeholder", "not a name").press("Save").lacks("x-second", "Saved the")
		b.fill("placeholder", "").press("Save").lacks("Saved the", "Saved.").blames("secret")
		b.press("Save").lacks("Saved the").fill("secret", "x-second").press("Save").shows("Its new secret is in use")

		b.open(form).fill("secret", "x-third").fill("url", "nowhere").press("Save").blames("url")
		b.fill("url", "https://tracker.example").tick("keepSecret").press("Save").shows("Its secret has not changed")
	}, tracker)
}

func TestTwoRotationsAtOnceConflict(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		b.open("connector/edit?scope=acme&name=tracker").fill("secret", "x-second")
		b.another().send(b.shown).fill("secret", "x-third").press("Save").shows("Saved")
		b.press("Save").shows("somebody has changed this connector").lacks("Saved")
	}, tracker)
}

// invitationOn returns the token on an invitation's page.
func invitationOn(b *tab) string {
	b.Helper()
	return regexp.MustCompile(`remit_device_[\w-]+`).FindString(b.textAt("invitation"))
}

const laptopsPage = "device?scope=acme&name=laptop"

func TestADeviceCanBeInvitedAgainAfterItIsReassociated(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		a.Computer().Enrol("acme:laptop")
		b.open(laptopsPage).press("Re-associate").press("Re-associate")
		b.open(laptopsPage).press("Invite again").press("Invite")
		expect.OK(t, a.Computer().Accept(invitationOn(b)))
	})
}

func TestReloadingAnInvitationChangesNothing(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		a.Computer().Enrol("acme:laptop")
		token := invitationOn(b.open(laptopsPage).press("Re-associate").press("Re-associate"))
		expect.OK(t, a.Computer().Accept(token))
		key := expect.Got(a.DescribeDevice(t.Context(), "acme", "laptop"))(t).Key
		b.reload().shows("has been used").lacks("remit_device_")
		expect.Equal(t, "the key", expect.Got(a.DescribeDevice(t.Context(), "acme", "laptop"))(t).Key, key)
	})
}

func TestASecondInvitationSaysThatItVoidsTheFirst(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		b.press("Devices").press("Invite a device").fill("name", "laptop").press("Invite")
		second := b.another().open(laptopsPage).press("Invite again").shows("any earlier one stops working").press("Invite")
		second.shows("remit_device_")
		b.reload().shows("has been replaced").lacks("remit_device_")
		b.press("Devices").press("Invite a device").fill("name", "laptop").press("Invite").shows("already").blames("name")
	})
}

func TestADeviceThatCannotWorkIsNeverShownAsOnline(t *testing.T) {
	asOwner(t, func(_ *testing.T, a inprocess.Acme, b *tab) {
		a.Computer().Enrol("acme:laptop")
		a.Declare("{kind: Scope, name: acme/eng, devices: [laptop]}")
		b.open(laptopsPage).press("Disable").press("Disable")
		for _, page := range []string{"devices", laptopsPage, "scope?name=acme/eng", "scope/edit?name=acme/eng"} {
			b.open(page).shows("disabled").lacks("online")
		}
		b.open("").shows("0 of 1 devices online")
		b.open(laptopsPage).press("Revoke").press("Revoke").open("scope/edit?name=acme/prod").shows("laptop revoked")
	})
}

func TestAMemberIsWarnedOfHidingTheOrgsNamesake(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		own := memberOf(t, a)
		own.press("My resources").press("New profile").fill("name", "builds").press("Save").shows("the org has a profile named builds too")
		own.press("Save anyway").shows("Saved the profile builds").reload().shows("takes its place")
		own.press("My resources").press("Invite a device").fill("name", "laptop").press("Invite").shows("the org has a device named laptop too")
		own.press("Invite anyway").shows("remit_device_")
		b.open("scope?name=acme/@member-3").shows("device named laptop too")
	}, "{kind: Profile, name: builds, scope: acme}", "{kind: Device, name: laptop, scope: acme}", "{kind: Scope, name: acme/@*, devices: [laptop]}")
}

const ceiling = "{kind: Scope, name: acme/@*, ceiling: {egress: {level: allowlist, hosts: [docs.example.com]}}}"

func TestTheCeilingIsShownWhereItCounts(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		b.open("scope?name=acme/@*").shows("docs.example.com")
		own := memberOf(t, a).press("My resources").shows("docs.example.com")
		own.press("New profile").fill("name", "mine").tick("public").press("Save").shows("above the ceiling", "docs.example.com")
	}, ceiling)
}

func TestAProfileWhoseCommandsAreRefusedSaysSo(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		expect.OK(t, drive.Apply(t, a.Member, "{kind: Profile, name: mine, scope: acme/@member-3, egress: {level: allowlist, hosts: [docs.example.com]}}",
			"{kind: Scope, name: acme/@member-3, profile: mine}"))
		own := memberOf(t, a).press("My resources").lacks("refused now")
		a.Declare("{kind: Scope, name: acme/@*, ceiling: {egress: {level: none}}}")
		own.reload().shows("Its commands are refused now", "ceiling")

		a.Computer().Enrol("acme:laptop")
		a.Declare("{kind: Profile, name: remote, scope: acme, runMode: device, device: laptop}", "{kind: Scope, name: acme/eng, profile: remote}")
		b.open("scope?name=acme/eng").shows("Its commands are refused now", "laptop")
		b.press("Edit").tick("laptop").press("Save").lacks("refused now")
	}, ceiling)
}

func TestAGrantToAMistypedMemberIsQuestioned(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		b.open("scope/edit?name=acme/@membr-3").tick("tracker").press("Save").shows("acme has no member membr-3", "member-3")
		b.open("scopes").lacks("membr-3")
	}, tracker)
}

func TestAScopesFormSaysHowFarItsGrantsReach(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		b.open("scope/edit?name=acme").shows("and no direct chat").tick("tracker").press("Save")
		expect.Equal(t, "a direct chat's connectors", len(expect.Got(a.DescribeScope(t.Context(), "acme/@member-3"))(t).Connectors), 0)
		b.open("scope/edit?name=acme/@*").shows("every member's direct chats")
	}, tracker)
}

func TestMyResourcesHaveWhatIsInForce(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, _ *tab) {
		own := memberOf(t, a).press("My resources").shows("builds, chosen at acme/@member-3").lacks("default applies")
		own.press("Devices").shows("laptop The org's, granted to you")
	}, "{kind: Profile, name: builds, scope: acme}", "{kind: Device, name: laptop, scope: acme}",
		"{kind: Scope, name: acme/@member-3, profile: builds, devices: [laptop]}")
}

func TestClearingOnesChoiceOfProfileKeepsTheOwnersGrants(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, _ *tab) {
		memberOf(t, a).open("delete?kind=Scope&name=acme/@member-3").press("Delete")
		chat := expect.Got(a.DescribeScope(t.Context(), "acme/@member-3"))(t)
		expect.Equal(t, "the profile", chat.Profile.Name, "default")
		expect.Equal(t, "the grants", len(chat.Connectors), 1)
	}, tracker, "{kind: Profile, name: builds, scope: acme}", "{kind: Scope, name: acme/@member-3, profile: builds, connectors: [tracker]}")
}

func TestSavingAsPublicErasesNoHostsUnasked(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		level := func() client.EgressLevel {
			return expect.Got(a.DescribeProfile(t.Context(), "acme", "builds"))(t).Profile.Egress.Level
		}
		b.open("profile/edit?scope=acme&name=builds").tick("public").press("Save")
		expect.Equal(t, "the level", level(), client.EgressAllowlist)
		b.shows("would be erased").blames("hosts").fill("hosts", "").press("Save")
		expect.Equal(t, "the level", level(), client.EgressPublic)
	}, "{kind: Profile, name: builds, scope: acme, egress: {level: allowlist, hosts: [docs.example.com]}}")
}

func TestAFormThatFailsKeepsWhatWasTypedAndMarksTheField(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		for field, value := range map[string]string{
			"name": "No Name", "memory": "lots", "cpus": "-1", "idle": "soon", "routes": "- {cidr: 10.30.0.0/16}", "rules": "- {hots: a}",
			"hosts": "not_a//host", "image": "elsewhere", "env": "- a", "pids": "1.5",
		} {
			b.open("profile/edit?scope=acme").fill("name", "builds").tick("allowlist").fill("hosts", "docs.example.com").fill("upload", "5Mi")
			b.fill(field, value).press("Save").blames(field).holds(field, value).reload().holds("upload", "5Mi")
		}
	})
}
