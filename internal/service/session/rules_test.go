//go:build linux || darwin

package session_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
	"github.com/remit-exec/remit/runtime"
)

func TestTheNearestChosenProfileIsInForce(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t, `
- {kind: Profile, name: org, scope: acme}
- {kind: Profile, name: workspace, scope: acme, runMode: paired}
- {kind: Profile, name: channel, scope: acme, egress: {level: allowlist, hosts: [docs.example.com]}, routes: [{cidr: 10.20.1.0/24, ports: [443]}]}
- {kind: Profile, name: own, scope: acme/@member-3}
- {kind: Scope, name: acme, profile: org}
- {kind: Scope, name: acme/eng, profile: workspace}
- {kind: Scope, name: acme/eng/deploys, profile: channel}
- {kind: Scope, name: acme/eng/declared}
- {kind: Scope, name: acme/@member-3, profile: own}`)
		for scope, want := range map[string]string{
			"acme":              "org sandbox none",
			"acme/sales/leads":  "org sandbox none",
			"acme/engineering":  "org sandbox none",
			"acme/eng/declared": "workspace paired none",
			"acme/eng/other":    "workspace paired none",
			"acme/eng/deploys":  "channel sandbox allowlist",
			"acme/@member-3":    "own sandbox none",
			"acme/@member-2":    "org sandbox none",
		} {
			v := drive.Open(t, a.Platform, scope).View
			expect.Equal(t, scope, fmt.Sprintf("%s %s %s", v.Profile, v.RunMode, v.Egress.Level), want)
		}

		detail := expect.Got(a.DescribeProfile(t.Context(), "acme", "channel"))(t)
		expect.Contains(t, string(expect.Got(json.Marshal(detail))(t)), "sandbox", "docs.example.com", "10.20.1.0/24",
			"acme/eng/deploys")

		remove := func(kind client.Kind, name, scope string) error {
			return expect.Failure(a.Delete(t.Context(), client.Ref{Kind: kind, Name: name, Scope: scope}, false))
		}
		expect.Refused(t, remove(client.KindProfile, "org", "acme"), client.CodeInUse, "acme")
		expect.Refused(t, remove(client.KindProfile, "own", "acme/@member-3"), client.CodeInUse, "acme/@member-3")
		expect.Refused(t, remove(client.KindProfile, "default", "default"), client.CodeInUse)
		expect.Refused(t, remove(client.KindProfile, "channel", "acme"), client.CodeInUse, "acme/eng/deploys")
		expect.OK(t, remove(client.KindScope, "acme/eng/deploys", ""))
		expect.OK(t, remove(client.KindProfile, "channel", "acme"))
		expect.Refused(t, remove(client.KindScope, "acme", ""), client.CodeInUse, "no default profile")
	})
}

func TestEachRoleEditsOnlyItsOwn(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		callers := map[string]*client.Client{
			"owner":    a.Owner,
			"admin":    a.OrgAdmin,
			"member":   a.Member,
			"platform": a.Platform,
		}
		for document, may := range map[string]string{
			"{kind: Profile, name: p, scope: acme}":           "owner",
			"{kind: Scope, name: acme/eng, profile: default}": "owner",
			"{kind: Member, name: member-4, scope: acme}":     "owner",
			"{kind: Profile, name: p, scope: acme/@member-3}": "member",
			"{kind: Profile, name: p, scope: acme/@member-2}": "admin",
			"{kind: Org, name: acme}":                         "",
			"{kind: Settings, runModes: false}":               "",
		} {
			for who, c := range callers {
				if err := drive.Apply(t, c, document); who == may {
					expect.OK(t, err)
				} else if expect.Refused(t, err, client.CodeForbidden, "file:1").DecisionID == "" {
					t.Errorf("%s was refused %s with no decision id", who, document)
				}
			}
		}
		expect.Equal(t, "profiles that an Admin views",
			len(expect.Got(a.OrgAdmin.Resources(t.Context(), client.Ref{Kind: client.KindProfile}))(t).Profiles), 4)
		expect.Equal(t, "profiles that a member views",
			len(expect.Got(a.Member.Resources(t.Context(), client.Ref{Kind: client.KindProfile}))(t).Profiles), 1)
		expect.Refused(t, expect.Failure(a.Platform.CreateToken(t.Context(), client.TokenRequest{
			Kind: client.PrincipalPlatform,
		})),
			client.CodeForbidden)
		expect.Refused(t, expect.Failure(a.Owner.CreateToken(t.Context(), client.TokenRequest{
			Kind: client.PrincipalAdministrator,
		})),
			client.CodeForbidden)
		expect.Refused(t, expect.Failure(a.Member.OpenSession(t.Context(), client.SessionRequest{Scope: "acme/@member-2"})),
			client.CodeForbidden)
		expect.Equal(t, "a member's own chat", drive.Open(t, a.Member, "acme/@member-3").Sh("echo mine"), "mine")
	})
}

func TestOnlyTheAdministratorWidensReach(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t, "{kind: Profile, name: wide, scope: acme, egress: {level: public}}")
		for fields, code := range map[string]client.Code{
			"mounts: [{source: /etc, target: /host}]": "administrator_only",
			"ociRuntime: other":                       "administrator_only",
			"image: python:3":                         "image_not_allowed",
			"routes: [{cidr: 10.0.0.0/8}]":            client.CodeInvalidResource,
		} {
			expect.Refused(t, drive.Apply(t, a.Owner, "{kind: Profile, name: p, scope: acme, "+fields+"}"), code)
		}
		a.Declare(`{kind: Org, name: acme, images: ["python:*"]}`)
		expect.OK(t, drive.Apply(t, a.Owner, "{kind: Profile, name: p, scope: acme, image: python:3}"))
		expect.Refused(t, expect.Failure(a.Platform.OpenSession(t.Context(), client.SessionRequest{Scope: "acme"})),
			"image_not_allowed",
			"host")
		a.Declare("{kind: Org, name: acme}")

		const public = "[{kind: Profile, name: own, scope: acme/@member-3, egress: {level: public}}, {kind: Scope, name: acme/@member-3, profile: own}]"
		expect.Refused(t, drive.Apply(t, a.Member, public), "above_ceiling", "egress level public")
		expect.Refused(t, drive.Apply(t, a.Member, "{kind: Scope, name: acme/@member-3, profile: wide}"), "above_ceiling")
		expect.Refused(t, drive.Apply(t, a.Member, manyProfiles(101)...), client.CodeInvalidResource, "100")
		// A profile that was harmless when it was chosen does not carry the member along when it widens.
		a.Declare("{kind: Profile, name: tame, scope: acme}")
		expect.OK(t, drive.Apply(t, a.Member, "{kind: Scope, name: acme/@member-3, profile: tame}"))
		a.Declare("{kind: Profile, name: tame, scope: acme, mounts: [{source: /usr, target: /host}]}")
		expect.Refused(t, expect.Failure(a.Member.OpenSession(t.Context(), client.SessionRequest{Scope: "acme/@member-3"})),
			"above_ceiling", "mount /usr")
		// The administrator lifts that by a change, which is audited, and not by applying what is there already.
		a.Declare("{kind: Scope, name: acme/@member-3, profile: tame}")
		expect.Refused(t, expect.Failure(a.Member.OpenSession(t.Context(),
			client.SessionRequest{Scope: "acme/@member-3"})), "above_ceiling")
		a.Declare("{kind: Scope, name: acme/@member-3}")
		a.Declare("{kind: Scope, name: acme/@member-3, profile: tame}")
		a.Engine.OnPull(func(_ context.Context, spec runtime.Spec) error { return fmt.Errorf("it got %v", spec.Mounts) })
		expect.Refused(t, expect.Failure(a.Member.OpenSession(t.Context(), client.SessionRequest{Scope: "acme/@member-3"})),
			client.CodeSandboxStartFailed, "it got [{/usr /host")
		a.Engine.OnPull(nil)

		expect.Refused(t, drive.Apply(t, a.Member, `{kind: Scope, name: "acme/@*", ceiling: {egress: {level: public}}}`),
			client.CodeForbidden)
		expect.OK(t, drive.Apply(t, a.Owner, `{kind: Scope, name: "acme/@*", ceiling: {egress: {level: public}}}`))
		expect.OK(t, drive.Apply(t, a.Member, public))
		ses := drive.Open(t, a.Member, "acme/@member-3")
		expect.OK(t, drive.Apply(t, a.Owner, `{kind: Scope, name: "acme/@*", ceiling: {}}`))
		expect.Refused(t, expect.Failure(a.Member.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})),
			"above_ceiling")

		narrow := func(n client.Narrowing) (*client.Session, error) {
			return a.Platform.OpenSession(t.Context(), client.SessionRequest{Scope: "acme", Narrow: &n})
		}
		expect.Refused(t, expect.Failure(narrow(client.Narrowing{Egress: &client.Egress{Level: client.EgressPublic}})),
			"wider_than_profile")
		expect.Refused(t, expect.Failure(narrow(client.Narrowing{Image: "python:3"})), "wider_than_profile")
		expect.Equal(t, "narrowed", expect.Got(narrow(client.Narrowing{RunMode: client.ModePaired}))(t).RunMode,
			client.ModePaired)
	})
}

func manyProfiles(n int) (documents []string) {
	for i := range n {
		documents = append(documents, fmt.Sprintf("{kind: Profile, name: p%d, scope: acme/@member-3}", i))
	}
	return documents
}

func TestOrgsAreApartWhateverPolicySays(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t, "{kind: Org, name: other}")
		a.Policy("access", "permitted := true")
		turn, ses := drive.InTurn(t, a.Platform, "acme")
		id := ses.Started(client.ExecRequest{Command: "echo up; sleep 99", IdempotencyKey: "key"})
		token := expect.Got(a.Tokens(t.Context(), "acme"))(t).Tokens[0].ID
		c := a.Caller("other", "")
		ctx := t.Context()
		for _, err := range []error{
			expect.Failure(c.Session(ctx, ses.ID, 0)), expect.Failure(c.EndSession(ctx, ses.ID)),
			expect.Failure(c.Exec(ctx, ses.ID, client.ExecRequest{Command: "true"})),
			expect.Failure(c.Files(ses.ID, "").List(ctx, ".")), expect.Failure(c.CancelTurn(ctx, turn.ID)),
			expect.Failure(c.ExecStatus(ctx, id, 0)),
			expect.Failure(c.Attach(ctx, id, client.Offsets{}, client.Streams{})), c.Signal(ctx, id, "KILL"),
			c.RevokeToken(ctx, token),
		} {
			expect.Refused(t, err, client.CodeNotFound)
		}
		for _, err := range []error{
			expect.Failure(c.OpenSession(ctx, client.SessionRequest{Scope: "acme"})),
			expect.Failure(c.Audit(ctx, client.AuditQuery{Scope: "acme"})),
			expect.Failure(c.Resources(ctx, client.Ref{Scope: "acme"})), expect.Failure(c.ExportAudit(ctx, "acme")),
			drive.Apply(t, c, "{kind: Org, name: acme}"),
			expect.Failure(a.OpenSession(ctx, client.SessionRequest{Scope: "nobody/eng"})),
		} {
			expect.Refused(t, err, client.CodeUnknownOrg)
		}
		expect.Refused(t, drive.Apply(t, c, "{kind: Settings, runModes: false}"), client.CodeForbidden)
		expect.Refused(t, expect.Failure(c.CreateToken(ctx, client.TokenRequest{Kind: client.PrincipalAdministrator})),
			client.CodeForbidden)
		expect.Equal(t, "sessions that it lists", len(expect.Got(c.Sessions(ctx, client.SessionQuery{}))(t).Sessions), 0)
		for _, record := range expect.Got(c.Audit(ctx, client.AuditQuery{}))(t).Records {
			expect.Equal(t, "org of a record that it lists", record.Org, "other")
		}
		expect.Equal(t, "with the same key",
			drive.Open(t, c, "other").Exec(client.ExecRequest{Command: "echo own", IdempotencyKey: "key"}).Stdout, "own\n")
		expect.Equal(t, "the command", expect.Got(a.ExecStatus(ctx, id, 0))(t).State, client.ExecRunning)
	})
}

func TestASessionKeepsItsPlacementUntilItIsRestarted(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		first, ses := drive.InTurn(t, a.Platform, "acme")
		id := ses.Start("touch kept; echo up; sleep 99")
		expect.Got(a.Platform.EndTurn(t.Context(), first.ID))(t)
		expect.OK(t, drive.Apply(t, a.Owner, "{kind: Profile, name: default, scope: acme, runMode: paired}"))

		second, same := drive.InTurn(t, a.Platform, "acme")
		expect.Equal(t, "the next turn", fmt.Sprintln(first.NewSession, second.NewSession, same.ID, same.View.RunMode),
			fmt.Sprintln(true, false, ses.ID, "sandbox"))
		expect.Equal(t, "its files", same.ShOn(client.SideAgent, "ls"), "kept")
		expect.Equal(t, "a later session", drive.Open(t, a.Platform, "acme").View.RunMode, client.ModePaired)

		expect.Equal(t, "restarted", expect.Got(a.Platform.RestartSession(t.Context(), ses.ID))(t).EndReason,
			client.EndRestarted)
		expect.Ended(t, ses.Wait(id), client.CodeSessionEnded, 137)
		expect.Refused(t, expect.Failure(a.Platform.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})),
			client.CodeSessionEnded, "restarted")
		third, fresh := drive.InTurn(t, a.Platform, "acme")
		expect.Equal(t, "after the restart", fmt.Sprintln(third.NewSession, fresh.View.RunMode, fresh.Sh("ls")),
			"true paired \n")
	})
}

func TestAPolicyThatNowDeniesActsAtOnce(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		turn, ses := drive.InTurn(t, a.Platform, "acme/eng")
		sandbox := a.OnlySandbox()
		bystander := drive.Open(t, a.Platform, "acme/sales")
		ses.Sh("touch kept; sleep 901 &")
		id := ses.Start("echo up; sleep 99")
		other := bystander.Start("echo up; sleep 99")

		expect.Equal(t, "its processes", sandbox.Running("sleep"), "901 99")

		// Nobody asks for this reload.
		drive.Write(t, a.Path("policy/team.rego"), `package remit.placement
deny contains {"code": "frozen", "message": "Not today."} if input.scope.workspace == "eng"`)
		e := ses.Wait(id)
		expect.Ended(t, e, "frozen", 137)
		expect.Equal(t, "its decision", a.Records(client.AuditQuery{ID: e.Error.DecisionID})[0].Verdict, client.VerdictDeny)
		expect.Eventually(t, "the detached process dies", func() bool { return sandbox.Running("sleep") == "" })
		expect.Equal(t, "the turn", expect.Got(a.Turn(t.Context(), turn.ID))(t).EndReason, "frozen")
		expect.Refused(t, expect.Failure(a.Platform.BeginTurn(t.Context(), client.TurnRequest{
			Scope:        "acme/eng",
			Conversation: "c",
		})),
			"frozen", "Not today.")
		expect.Refused(t, expect.Failure(ses.Files().Write(t.Context(), "planted", 0, drive.Noise(1))), "frozen")
		expect.Got(ses.Files().Stat(t.Context(), "kept"))(t)
		expect.Equal(t, "the bystander", expect.Got(a.ExecStatus(t.Context(), other, 0))(t).State, client.ExecRunning)

		drive.Write(t, a.Path("policy/team.rego"), "package remit.placement\n\ndeny contains if")
		expect.Refused(t, expect.Failure(a.ReloadPolicy(t.Context())), client.CodePolicyInvalid, "team.rego:3")
		expect.Refused(t, expect.Failure(a.Platform.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})),
			"frozen")

		a.Policy("placement", "")
		expect.Equal(t, "the files", ses.Sh("ls"), "kept")
		a.Policy("placement", `narrow contains {"runMode": "paired"} if input.scope.workspace == "eng"`)
		expect.Refused(t, expect.Failure(a.Platform.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})),
			"session_too_wide")
		expect.Equal(t, "narrowed by policy", drive.Open(t, a.Platform, "acme/eng").View.RunMode, client.ModePaired)

		// The same holds for a policy that changed while no broker ran.
		a.Crash()
		drive.Write(t, a.Path("policy/team.rego"), "package remit.placement\ndeny contains {\"code\": \"closed\"}")
		a.Start()
		expect.Ended(t, bystander.Wait(other), "closed", 137)
	})
}

func TestWithdrawnAccessCutsOpenConnections(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		id := drive.Open(t, a.Client, "acme").Start("echo up; sleep 99")
		follow := func(c *client.Client, withdraw func()) error {
			return expect.Failure(c.Attach(t.Context(), id, client.Offsets{}, client.Streams{Stdout: writerFunc(withdraw)}))
		}
		token := func(life time.Duration) *client.Token {
			return expect.Got(a.CreateToken(t.Context(), client.TokenRequest{
				Kind:      client.PrincipalPlatform,
				Org:       "acme",
				ExpiresIn: client.Duration(life),
			}))(t)
		}
		revoked := token(0)
		expect.Refused(t, follow(a.As(revoked.Secret), func() { expect.OK(t, a.RevokeToken(t.Context(), revoked.ID)) }),
			client.CodeUnauthenticated, "revoked")
		expect.Refused(t, follow(a.As(token(2*time.Second).Secret), func() {}), client.CodeUnauthenticated, "expired")
		expect.Refused(t, follow(a.Owner, func() { a.Declare("{kind: Member, name: member-1, scope: acme, role: admin}") }),
			client.CodeForbidden)
		expect.Refused(t, follow(a.Platform, func() {
			a.Policy("access", `deny contains "no" if input.principal.kind == "platform"`)
		}), "denied")

		direct := drive.Open(t, a.Member, "acme/@member-3")
		expect.Got(a.Delete(t.Context(), client.Ref{Kind: client.KindMember, Name: "member-3", Scope: "acme"}, false))(t)
		expect.Equal(t, "a removed member's session", expect.Got(a.Session(t.Context(), direct.ID, 0))(t).EndReason,
			client.EndScopeRemoved)
		a.Declare("{kind: Member, name: member-3, scope: acme}")
		expect.Refused(t, expect.Failure(a.Member.Status(t.Context())), client.CodeUnauthenticated)

		a.Declare("{kind: Member, name: member-1, scope: acme, role: owner}")
		borrowed := expect.Got(a.Owner.CreateToken(t.Context(), client.TokenRequest{
			Kind:   client.PrincipalMember,
			Member: "member-2",
		}))(t)
		expect.Got(a.Delete(t.Context(), client.Ref{Kind: client.KindMember, Name: "member-1", Scope: "acme"}, false))(t)
		expect.Refused(t, expect.Failure(a.As(borrowed.Secret).Status(t.Context())), client.CodeUnauthenticated)
		expect.Got(a.OrgAdmin.Status(t.Context()))(t)
	})
}

// writerFunc is a writer that calls itself at each write.
type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestTheRunModeSwitch(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t, "{kind: Profile, name: default, scope: acme, runMode: paired}")
		turn, paired := drive.InTurn(t, a.Platform, "acme")
		expect.Equal(t, "in a new broker", paired.View.RunMode, client.ModePaired)

		a.Declare("{kind: Settings, runModes: false}")
		profiles := expect.Got(a.Resources(t.Context(), client.Ref{Kind: client.KindProfile, Scope: "acme"}))(t).Profiles
		shown := string(expect.Got(json.Marshal(profiles))(t))
		expect.Equal(t, "a run mode is shown", strings.Contains(strings.ToLower(shown), "mode"), false)
		expect.OK(t, drive.Apply(t, a.Owner, shown)) // as a form would save it
		expect.Equal(t, "the turn that was open", paired.Sh("echo goes on"), "goes on")
		expect.Got(a.Platform.EndTurn(t.Context(), turn.ID))(t)

		next := client.TurnRequest{Scope: "acme", Conversation: "c", IdempotencyKey: "next"}
		expect.Equal(t, "retryable",
			expect.Refused(t, expect.Failure(a.Platform.BeginTurn(t.Context(), next)),
				client.CodeRunModeDisabled).Retryable, false)
		retried := expect.Got(a.Platform.BeginTurn(t.Context(), next))(t)
		expect.Equal(t, "the retry",
			fmt.Sprintln(retried.NewSession, expect.Got(a.Session(t.Context(), retried.SessionID, 0))(t).RunMode),
			"true sandbox\n")

		a.Declare("{kind: Settings, runModes: true}")
		expect.Equal(t, "once on again", drive.Open(t, a.Platform, "acme").View.RunMode, client.ModePaired)
	})
}
