//go:build linux || darwin

package console_test

import (
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// asOwner runs a test with the org acme, some more documents, and its Owner's browser.
func asOwner(t *testing.T, test func(*testing.T, inprocess.Acme, *tab), documents ...string) {
	t.Helper()
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t, documents...)
		test(t, a, signedIn(t, a.Broker, a.Token("acme", "member-1")))
	})
}

func memberOf(t *testing.T, a inprocess.Acme) *tab {
	t.Helper()
	return signedIn(t, a.Broker, a.Token("acme", "member-3"))
}

func TestAnEmptyBrokerLeadsToAnOwnerAndAFirstCommand(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		b := signedIn(t, s, s.Secret)
		b.press("Make an org").fill("name", "acme").fill("privateRanges", "10.20.0.0/16").press("Save").shows("10.20.0.0/16")
		b.press("Add an Owner").fill("name", "member-1").press("Save").shows("They need a token").press("Make the token")
		signedIn(t, s, b.textAt("token")).press("Members").shows("member-1 owner", "New member")
		b.press("Done").shows("member-1 can sign in").press("Run a first command").press("Open the session")
		b.fill("command", "echo $((6*7))").press("Run")
		time.Sleep(time.Second)
		b.reload().shows("stdout 42").press("Overview").lacks("Get started")
	})
}

func TestAnOwnerGivesAndRevokesAMembersToken(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		b.press("Members").press("Token for member-3").fill("expiresIn", "soon").press("Make the token").blames("expiresIn")
		secret := b.holds("member", "member-3").fill("expiresIn", "7d").fill("name", "phone").press("Make the token").textAt("token")
		expect.Got(a.As(secret).Status(t.Context()))(t)
		memberOf(t, a).send(b.shown).lacks(secret)
		time.Sleep(11 * time.Minute)
		b.reload().shows("no longer shown").lacks(secret)

		for _, token := range expect.Got(a.Tokens(t.Context(), "acme"))(t).Tokens {
			if token.Name == "phone" {
				b.press("Tokens").shows("phone").lacks(secret).press("Revoke " + token.ID).press("Revoke").shows("Revoked the token")
			}
		}
		expect.Refused(t, expect.Failure(a.As(secret).Status(t.Context())), client.CodeUnauthenticated)
	})
}

func TestAnOrgKeepsItsLastOwner(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		const deletion = "delete?kind=Member&scope=acme&name=member-1"
		b.open(deletion).shows("only Owner of acme", "Make another member an Owner first")
		demotion := "{kind: Member, name: member-1, scope: acme, role: member}"
		expect.Refused(t, drive.Apply(t, a.Owner, demotion), client.CodeInUse, "only Owner")

		administrator := signedIn(t, a.Broker, a.Secret)
		administrator.open("member/edit?scope=acme&name=member-1").fill("role", "member").press("Save").shows("left with none")
		administrator.holds("role", "member").pressing("Save anyway")

		a.Declare("{kind: Member, name: member-2, scope: acme, role: owner}")
		b.open(deletion).shows("That is you")
		a.Declare("{kind: Member, name: member-2, scope: acme, role: admin}")
		b.press("Delete").shows("only Owner of acme")
		expect.Got(a.Owner.Status(t.Context()))(t)
	})
}

func TestAnEditOutlivesItsSignIn(t *testing.T) {
	asOwner(t, func(_ *testing.T, a inprocess.Acme, b *tab) {
		b.open("connector/edit?scope=acme").fill("name", "tracker").fill("url", "https://tracker.example").fill("secret", "x-sesame")
		b.another().open("").press("Sign out")
		b.press("Save").shows("sign-in has ended")
		b.fill("token", "wrong").press("Sign in with the token").shows("not known").lacks("header", "Authorization")
		b.fill("token", a.Token("acme", "member-1")).press("Sign in with the token").shows("type it again")
		b.holds("url", "https://tracker.example").holds("secret", "").fill("secret", "x-sesame").press("Save").shows("Saved the connector tracker")
	})
}

func TestAWrongTokenIsExplainedToAPerson(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		signedIn(t, inprocess.Serve(t), "wrong").shows("not known", "copied all of it").lacks("header", "Authorization", "Bearer")
	})
}

func TestAnErrorPageLeadsBackAndSuggestsNoCommand(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		for _, page := range []string{
			"sessions/ses_none", "execs/exe_none", "approvals/apr_none", "audit/dec_none", "profile?scope=acme&name=none",
			"device?scope=acme&name=none", "connector/edit?scope=acme&name=none", "delete?kind=Member&scope=acme&name=none",
			"scope?name=/", "scope?name=other", "template/delete?scope=acme&name=none", "token/revoke?id=none", "nowhere",
		} {
			b.open("members").open(page).lacks("`remit ", "/v1/").press("Go back").shows("member-3")
		}
	})
}
