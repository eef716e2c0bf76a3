//go:build linux

package integration

import (
	"syscall"
	"testing"

	"github.com/remit-exec/remit/client"
)

func TestALivePageGoesOnWhileItIsTypedInAndSelected(t *testing.T) {
	a := serveAcme(t)
	ses := withDeploy(t, a.server, a.platform, "acme/eng")
	ses.asks(client.ExecRequest{Command: "./deploy first"})
	b := signedIn(t, a.server, a.tokenOf("acme", "member-1")).press("Approvals").fill("note", "half a")
	ses.asks(client.ExecRequest{Command: "./deploy second"})
	b.await("./deploy second")
	equal(t, "the field with the focus", b.eval("document.activeElement.value"), "half a")

	b.eval("getSelection().selectAllChildren(document.querySelector('.command'))")
	ses.asks(client.ExecRequest{Command: "./deploy third"})
	b.await("./deploy third")
	equal(t, "the selection", b.eval("getSelection().toString().trim()"), "./deploy first")
}

func TestTheOverviewKeepsItselfFresh(t *testing.T) {
	a := serveAcme(t)
	b := signedIn(t, a.server, a.tokenOf("acme", "member-1")).shows("0\nwaiting for a person")
	withDeploy(t, a.server, a.platform, "acme/eng").asks(deploy)
	b.await("1\nwaiting for a person")
}

func TestAnAnswersMessageDoesNotStayAboveTheNextQuestion(t *testing.T) {
	a := serveAcme(t)
	ses := withDeploy(t, a.server, a.platform, "acme/eng")
	ses.asks(deploy)
	b := signedIn(t, a.server, a.tokenOf("acme", "member-1")).press("Approvals").press("Approve").shows("Approved")
	ses.asks(client.ExecRequest{Command: "./deploy again"})
	b.await("./deploy again").lacks("Approved")

	b.eval("void (window.fetch = () => new Promise(() => {}))") // so that the card is still there once it has been answered
	got(a.Deny(t.Context(), got(a.Approvals(t.Context(), client.ApprovalQuery{Waiting: true}))(t).Approvals[0].ID, client.Answer{}))(t)
	b.press("Approve").shows("already denied")
	ses.asks(client.ExecRequest{Command: "./deploy once more"})
	b.await("./deploy once more").lacks("already denied")
}

func TestALivePageSaysWhenItIsOutOfDate(t *testing.T) {
	a := serveAcme(t)
	token := got(a.CreateToken(t.Context(), client.TokenRequest{Kind: client.PrincipalMember, Org: "acme", Member: "member-1"}))(t)
	b := signedIn(t, a.server, token.Secret).press("Sessions")
	a.stop(syscall.SIGTERM)
	b.await("This page is out of date. The broker does not answer.").look("stale")
	a.start()
	open(t, a.platform, "acme/eng")
	b.await("acme/eng").lacks("out of date")
	ok(t, a.RevokeToken(t.Context(), token.ID))
	b.await("Your sign-in has ended").shows("Sign in again", "acme/eng")
}

func TestAnErrorInAProfilesFormPointsToAFieldThatShows(t *testing.T) {
	a := serveAcme(t)
	b := signedIn(t, a.server, a.tokenOf("acme", "member-1"))
	const atFault = "(e => e?.checkVisibility() && e.name)(document.querySelector('[aria-invalid]'))"
	b.open("profile/edit?scope=acme").fill("name", "builds").tick("allowlist").fill("rules", "- {hots: a}").tick("none").press("Save")
	equal(t, "the field at fault", b.eval(atFault), "rules")
	b.open("profile/edit?scope=acme").fill("name", "builds").tick("Images, limits and time-outs").fill("idle", "soon").press("Save")
	equal(t, "the field at fault", b.eval(atFault), "idle")
}
