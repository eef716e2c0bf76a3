//go:build linux || darwin

package device_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// Rules 2 and 11 to 16.
func TestWhichDeviceMayBeChosenAndWhoHasIt(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Declare("{kind: Org, name: acme}", "{kind: Member, name: owner, scope: acme, role: owner}",
			"{kind: Member, name: admin, scope: acme, role: admin}", "{kind: Member, name: m, scope: acme}")
		owner := s.Caller("acme", "owner")
		member := s.Caller("acme", "m")
		platform := s.Caller("acme", "")
		for _, stranger := range []*client.Client{member, platform, s.Caller("acme", "admin")} {
			expect.Refused(t, expect.Failure(stranger.InviteDevice(t.Context(), "acme", "lab", client.InvitationRequest{})),
				client.CodeForbidden)
		}
		expect.Refused(t, expect.Failure(s.Caller("default", "").Devices(t.Context(), "acme")), client.CodeUnknownOrg)
		on := func(scope, device string) string {
			return fmt.Sprintf("{kind: Profile, name: p, scope: '%s', runMode: device, device: %s}", scope, device)
		}
		expect.Got(owner.InviteDevice(t.Context(), "acme", "lab", client.InvitationRequest{}))(t)
		expect.Got(member.InviteDevice(t.Context(), "", "own", client.InvitationRequest{}))(t)
		expect.Equal(t, "before any has connected", drive.DeviceChoices(t, owner, "acme", ""), "[conditions]")
		expect.Refused(t, drive.Apply(t, owner, on("acme", "lab")), "device_not_enrolled")
		expect.Refused(t, drive.Apply(t, owner, on("acme", "lap")), client.CodeInvalidResource, `did you mean "lab"`)

		lab := s.Computer().Enrol("acme:lab")
		own := s.Computer().Enrol("acme/@m:own")
		own.Stop() // an offline one can be chosen
		expect.Equal(t, "the org's form", drive.DeviceChoices(t, owner, "acme", ""), "lab")
		expect.Equal(t, "a member's", drive.DeviceChoices(t, member, "", ""), "own")
		expect.Refused(t, drive.Apply(t, owner, on("acme", "own")), client.CodeInvalidResource, "has no device")
		expect.Refused(t, drive.Apply(t, member, on("acme/@m", "lab")), client.CodeDeviceOutOfScope)
		expect.Refused(t, drive.Apply(t, member, "{kind: Scope, name: acme/@m, devices: [lab]}"), "owner_only")
		expect.OK(t, drive.Apply(t, member, on("acme/@m", "own"), "{kind: Scope, name: acme/@m, profile: p}"))
		expect.Equal(t, "a member's own needs no grant", drive.Open(t, member, "acme/@m").View.Device, "own")
		expect.OK(t, drive.Apply(t, owner, "{kind: Member, name: other, scope: acme}",
			"{kind: Scope, name: acme/@other, devices: [lab]}"))
		expect.Equal(t, "with a grant to one member", drive.DeviceChoices(t, s.Caller("acme", "other"), "", ""),
			"lab(org's)")
		expect.Equal(t, "and for another", drive.DeviceChoices(t, member, "", "p"), "own")
		expect.OK(t, drive.Apply(t, owner, "{kind: Scope, name: acme/@other}",
			"{kind: Scope, name: 'acme/@*', devices: [lab]}"))
		expect.Equal(t, "with a grant to all members", drive.DeviceChoices(t, member, "", "p"), "lab(org's) own")
		expect.OK(t, drive.Apply(t, member, on("acme/@m", "lab")))
		expect.Equal(t, "there", drive.Open(t, member, "acme/@m").Sh("hostname"), lab.Hostname)
		expect.OK(t, drive.Apply(t, owner, "{kind: Scope, name: 'acme/@*'}"))
		expect.Equal(t, "once that is withdrawn", drive.DeviceChoices(t, member, "", "p"),
			"lab(org's):device_out_of_scope own")
		drive.TurnIsRefused(t, member, "acme/@m", client.CodeDeviceOutOfScope)

		expect.OK(t, drive.Apply(t, owner, on("acme", "lab"), "{kind: Scope, name: acme, profile: p}",
			"{kind: Scope, name: acme/eng, profile: p}", "{kind: Scope, name: acme/eng/a}",
			"{kind: Scope, name: acme/eng/b, devices: [lab]}", "{kind: Scope, name: acme/ops, devices: [lab]}",
			"{kind: Scope, name: acme/ops/a}"))
		detail := expect.Got(platform.DescribeProfile(t.Context(), "acme", "p"))(t).Device
		expect.Equal(t, "the scopes that lack it", fmt.Sprint(detail.LackingGrant),
			"[acme acme/@other acme/eng acme/eng/a]")
		drive.TurnIsRefused(t, platform, "acme/eng/a", client.CodeDeviceOutOfScope)
		expect.Equal(t, "by a channel's grant and a workspace's",
			drive.Open(t, platform, "acme/eng/b").Sh("whoami")+drive.Open(t, platform, "acme/ops/new").Sh("whoami"),
			"agentagent")
		expect.OK(t, drive.Apply(t, owner, "{kind: Scope, name: acme, profile: p, devices: [lab]}"))
		drive.Open(t, platform, "acme/eng/a").Sh("true")
		// A direct chat does not have the org's grants.
		drive.TurnIsRefused(t, platform, "acme/@admin", client.CodeDeviceOutOfScope)

		described := expect.Got(s.DisableDevice(t.Context(), "acme", "lab"))(t)
		expect.Contains(t, string(expect.Got(json.Marshal(described))(t)), "acme/@m", "acme/eng/b", "acme/ops")
		expect.Equal(t, "the chosen one stays listed", drive.DeviceChoices(t, owner, "acme", "p"),
			"lab:device_disabled [conditions]")
		expect.OK(t, drive.Apply(t, owner, on("acme", "lab")))
		expect.Refused(t, drive.Apply(t, owner, strings.Replace(on("acme", "lab"), "name: p", "name: q", 1)),
			client.CodeDeviceDisabled)
		expect.Got(owner.DisableDevice(t.Context(), "acme/@m", "own"))(t)
		expect.Refused(t, expect.Failure(owner.ReassociateDevice(t.Context(), "acme/@m", "own",
			client.InvitationRequest{})),
			client.CodeForbidden)
	})
}

// Rule 12.
func TestAnInvitationWorksOnceAndOnlyForAComputerThatQualifies(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		drive.Write(t, s.Path("remit-runner-darwin-arm64"), "a runner")
		brief := expect.Got(s.InviteDevice(t.Context(), "default", "brief", client.InvitationRequest{
			ExpiresIn: client.Duration(time.Second),
		}))(t)
		installer := s.Send("GET /runner/install").Body
		expect.Contains(t, brief.Command, fmt.Sprintf("%x", sha256.Sum256([]byte(installer))))
		expect.Contains(t, installer, fmt.Sprintf("platform=darwin-arm64 digest=%x", sha256.Sum256([]byte("a runner"))))
		expect.Equal(t, "the download", s.Send("GET /runner/darwin-arm64").Body, "a runner")
		expect.Equal(t, "one that there is not", s.Send("GET /runner/plan9-amd64").Status, http.StatusNotFound)
		time.Sleep(2 * time.Second)

		c := s.Computer()
		replaced := c.Invite("laptop")
		token := c.Invite("laptop")
		expect.Contains(t, fmt.Sprint(c.Accept(brief.Token)), "this token expired at")
		expect.Contains(t, fmt.Sprint(c.Accept(replaced)), "a later one has replaced it")
		usual := c.System
		for want, change := range map[string]func(){
			"its runner runs as root": func() { c.System.Root = true },
			"under /home or /Users":   func() { c.System.Home = "/tmp/elsewhere" },
			"it runs windows":         func() { c.System.OS = "windows" },
		} {
			change()
			expect.Contains(t, fmt.Sprint(c.Accept(token)), want)
			c.System = usual
		}
		expect.OK(t, c.Accept(token))
		c.Start()
		expect.Contains(t, fmt.Sprint(s.Computer().Accept(token)), "this token has been used already")
		expect.Equal(t, "the devices", len(expect.Got(s.Devices(t.Context(), "default"))(t).Devices), 2)
	})
}

func TestASecondComputerWithADevicesKeyIsTurnedAway(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		c := s.Laptop()
		twin := s.Computer()
		expect.OK(t, os.CopyFS(string(twin.State), os.DirFS(string(c.State))))
		twin.Launch()
		expect.Contains(t, fmt.Sprint(twin.Exit()), "another computer is connected as the device laptop")
		expect.Equal(t, "where commands run", drive.Open(t, s.Client, "default").Sh("hostname"), c.Hostname)
		expect.Equal(t, "records of it", len(s.Records(client.AuditQuery{Kind: "device.twin_refused"})), 1)
	})
}

func TestWithoutAPortOfItsOwnALinkTakesAWebSocket(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.Devices.Listen = "" })
		c := s.Laptop()
		expect.Equal(t, "where commands run", drive.Open(t, s.Client, "default").Sh("hostname"), c.Hostname)
		expect.Equal(t, "where it dialled", c.Host.Dials.Take(), inprocess.APIAddress+"\n"+inprocess.APIAddress)
	})
}

// Rules 23, 25, 29 and 30.
func TestARevokedDeviceIsCutOffAndItsSessionGoesOnElsewhere(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		c := s.Laptop()
		turn, ses := drive.InChat(t, s.Client, "default", "chat")
		ses.Sh("echo mine >file; sleep 901 &")
		running := ses.Start("echo up; sleep 902")
		expect.Got(s.RevokeDevice(t.Context(), "", "laptop"))(t)
		expect.Equal(t, "the command", ses.Wait(running).EndReason, client.CodeDeviceRevoked)
		expect.Equal(t, "the turn", expect.Got(s.Turn(t.Context(), turn.ID))(t).EndReason, client.CodeDeviceRevoked)
		expect.Contains(t, fmt.Sprint(c.Exit()), "has been revoked", "new invitation")
		expect.Equal(t, "its processes", c.Running("sleep"), "")
		expect.Refused(t, ses.Try("true"), client.CodeDeviceRevoked)

		reassociate := func(to *inprocess.Computer) {
			t.Helper()
			expect.OK(t, to.Accept(expect.Got(s.ReassociateDevice(t.Context(), "", "laptop",
				client.InvitationRequest{}))(t).Token))
			to.Start()
		}
		other := s.Computer()
		reassociate(other)
		expect.Equal(t, "on another computer", ses.Sh("ls -A; hostname"), other.Hostname)
		running = ses.Start("echo up; sleep 904")
		reassociate(c)
		expect.Equal(t, "the command on the computer that was cut off", ses.Wait(running).EndReason,
			client.CodeDeviceInterrupted)
		expect.Contains(t, fmt.Sprint(other.Exit()), "given to another computer")
		expect.Equal(t, "back on the first", ses.Sh("cat file; sleep 905 &"), "mine")

		c.AwaitSleepers("905")
		expect.Got(s.Delete(t.Context(), client.Ref{Kind: client.KindDevice, Name: "laptop", Scope: "default"}, false))(t)
		c.AwaitSleepers("")
		expect.Refused(t, ses.Try("true"), client.CodeDeviceNotFound, "deleted")
	})
}
