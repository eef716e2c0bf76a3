//go:build linux

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// longName is as long as a name can be, and has no place at which a line would break.
var longName = strings.Repeat("w", 64)

func TestEveryPageHoldsTheLongestNames(t *testing.T) {
	s := serveDevicesWith(t, engineFor(t, "bubblewrap"), testengine.Runner(t), "", "links: {domain: links.example}")
	long := func(text string) string { return strings.ReplaceAll(text, "LONG", longName) }
	s.apply(long(`{kind: Org, name: LONG, images: [LONG, host]}
---
{kind: Member, name: LONG, scope: LONG, role: owner, email: LONG@example.com}
---
{kind: Profile, name: LONG, scope: LONG, setup: [echo LONG], egress: {level: allowlist, hosts: [` + longName[1:] + `.example.com]}}
---
{kind: Connector, name: LONG, scope: LONG, type: http, url: 'https://example.com/LONG', secret: {value: x-sesame}}`))
	s.computer().enrol(long("LONG:LONG"))
	s.apply(long("{kind: Scope, name: LONG/LONG, profile: LONG, connectors: [LONG], devices: [LONG]}"))
	b := signedIn(t, s.server, s.tokenOf(longName, longName))
	b.open(long("profile?scope=LONG&name=LONG")).look("long-profile")

	s.policy("command", askAboutDeploys)
	turn := got(s.BeginTurn(t.Context(), client.TurnRequest{Scope: long("LONG/LONG/LONG"), Conversation: long("LONGLONG"), Actor: longName, Intent: long("LONG LONGLONG")}))(t)
	ses := session{t, turn.SessionID, nil, s.Client}
	ran := ses.exec(client.ExecRequest{Command: long("echo LONGLONGLONG | tee LONG; curl -s http://" + longName[1:] + ".example")})
	refusal := refused(t, ses.try(long("cat LONG/.env")), "secret_file")
	got(s.SaveTemplate(t.Context(), client.TemplateRequest{Name: longName, SessionID: ses.ID}))(t)
	got(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Path: longName}))(t)
	ses.asks(client.ExecRequest{Command: long("echo LONG; deploy LONGLONG")})

	for i, page := range []string{
		"", "approvals", "alerts", "audit", "audit/" + refusal.DecisionID, "execs/" + ran.ID, "sessions", "session/new", "SESSION",
		"SESSION/conversation", "SESSION/changes", "SESSION/links", "SESSION/template", "SESSION/end", "templates", "links", "me",
		"profiles", "profile/edit?scope=LONG&name=LONG", "scopes", "scope?name=LONG/LONG", "scope/edit?name=LONG/LONG",
		"scope?name=LONG/@*", "connectors", "connector/edit?scope=LONG&name=LONG", "devices", "device?scope=LONG&name=LONG",
		"device/reassociate?scope=LONG&name=LONG", "members", "member/edit?scope=LONG&name=LONG", "tokens", "token/new",
		"delete?kind=Connector&scope=LONG&name=LONG",
	} {
		b.open(long(strings.Replace(page, "SESSION", "sessions/"+ses.ID, 1))).lacks("not_found").look(fmt.Sprint("long-", i))
	}
	b.open("sign-in").fill("token", s.token).press("Sign in with the token")
	for i, page := range []string{"orgs", "org?name=LONG", "org/edit?name=LONG", "settings/edit", "token/new?org=LONG"} {
		b.open(long(page)).lacks("not_found").look(fmt.Sprint("long-administrator-", i))
	}
}

func TestADevicesPagesHaveItsConfinement(t *testing.T) {
	s, _ := confinedLaptop(t, "--folders app --network none --ask irreversible")
	_, ses := inChat(t, s.Client, "default", "first")
	b := signedIn(t, s.server, s.token).press("Devices").shows("confined").press("laptop")
	b.shows("within the confinement", "/home/agent/app; network none", "what cannot be undone").look("confined-device")
	b.open("sessions/" + ses.ID).shows("/home/agent/app; network none")
}

// The browser goes from one replica to the other at each step, as behind a load balancer.
func TestTheConsolesMainFlowsAcrossTwoReplicas(t *testing.T) {
	_, one, two := twoReplicas(t)
	b := signedIn(t, one, one.token).look("first-run")
	b.press("Make an org").fill("name", "acme").press("Save").look("org")
	b.on(two).open("").press("Add an Owner").fill("name", "member-1").press("Save").press("Make the token").look("token")
	token := b.eval("document.getElementById('token').innerText")
	b.press("Sign out").fill("token", token).press("Sign in with the token")

	b.open("connector/edit?scope=acme").fill("name", "tracker").fill("url", "https://tracker.example.com").fill("secret", "x-first")
	b.sendFormTo(two) // as the other half of a double click
	b.press("Save").shows("Saved the connector tracker")
	equal(t, "how often it was made", len(one.records(client.AuditQuery{Kind: "resource.created", Search: "tracker"})), 1)
	b.on(two).open("scope/edit?name=acme/eng").tick("tracker").press("Save").shows("granted at acme/eng")

	b.open("session/new?scope=acme/eng").tick("1").press("Open the session")
	id := got(one.Sessions(t.Context(), client.SessionQuery{Scope: "acme"}))(t).Sessions[0].ID
	page := "sessions/" + id
	one.policy("command", `ask contains "touching needs a person" if input.programs[_].name == "touch"`)
	b.on(two).open(page).fill("command", "echo made | tee file").press("Run").await("stdout\nmade")
	b.open(page).fill("command", "touch other; echo touched").press("Run").await("approval_pending")
	b.on(two).open("approvals").press("Approve").shows("It has gone ahead")
	b.on(two).open(page).press("Conversation").shows("echo made", "touch other", "/workspace/file").look("conversation")
	b.on(two).open(page).press("Latest changes").press("Undo these changes").shows("Undone")
	b.on(two).open(page).press("Pause").shows("The session is paused").look("paused")
	b.open(page).press("Resume").press("End").press("End").shows("The session has ended")
	b.on(two).open("audit").fill("search", "touch").press("Search").shows("1 asked")
}
