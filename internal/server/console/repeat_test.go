//go:build linux || darwin

package console_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/server/console"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// scene is a broker with a connector, and a session that has written a file.
type scene struct {
	inprocess.Acme
	ses drive.Session
	// session is the path of that session's page.
	session string
}

func newScene(t *testing.T) scene {
	t.Helper()
	a := inprocess.ServeAcme(t, tracker)
	ses := withDeploy(t, a)
	return scene{a, ses, "sessions/" + ses.ID}
}

// effects returns the kinds of the audit records of all that has been done, once it has come to rest. Decisions are left out,
// since looking at a page makes some.
func (s scene) effects() string {
	time.Sleep(10 * time.Second)
	var kinds []string
	for _, record := range s.Records(client.AuditQuery{Notable: true}) {
		if !strings.HasPrefix(record.Kind, "decision.") {
			kinds = append(kinds, record.Kind)
		}
	}
	return strings.Join(kinds, " ")
}

type formCase struct {
	route string
	// prepare may be nil. fill leads a tab to the form, and fills it in.
	prepare func(scene)
	fill    func(scene, *tab)
	button  string
	// says is on the next page, each time that the form is sent.
	says string
	// outdate makes the form's page stale. If it is nil, sending the form from another page does that.
	outdate func(scene)
	// staleSays is on the page that a stale one leads to.
	staleSays string
}

// at returns a fill that opens a page, and gives fields values, in pairs. SESSION in the page stands for the session's.
func at(page string, fields ...string) func(scene, *tab) {
	return func(s scene, b *tab) {
		b.open(strings.Replace(page, "SESSION", s.session, 1))
		for pair := range slices.Chunk(fields, 2) {
			b.fill(pair[0], pair[1])
		}
	}
}

func askToDeploy(s scene) { s.ses.Asks(deploy) }
func enrolLaptop(s scene) { s.Computer().Enrol("acme:laptop") }
func endSession(s scene)  { s.ses.End() }

func deleteMember(s scene) {
	ref := client.Ref{Kind: client.KindMember, Scope: "acme", Name: "member-3"}
	expect.Got(s.Delete(s.TB.Context(), ref, false))(s.TB)
}

func saveTemplate(s scene) {
	expect.Got(s.SaveTemplate(s.TB.Context(), client.TemplateRequest{Name: "ready", SessionID: s.ses.ID}))(s.TB)
}

var formCases = []formCase{
	{route: "approvals/{id}", prepare: askToDeploy, fill: at("approvals"), button: "Approve", says: "Approved “./deploy”", staleSays: "already"},
	{route: "approvals/{id}", prepare: askToDeploy, fill: at("approvals"), button: "Deny", says: "Denied “./deploy”", staleSays: "already"},
	{
		route: "approvals/{id}/revoke", fill: at("approvals"), button: "Take back", says: "Took back", staleSays: "already",
		prepare: func(s scene) {
			expect.Got(s.Approve(s.TB.Context(), s.ses.Asks(deploy).ApprovalID, client.Answer{For: client.Duration(time.Hour)}))(s.TB)
		},
	},
	{
		route: "session/new", prepare: saveTemplate, fill: at("session/new?scope=acme/eng&from=ready"), button: "Open the session",
		says: "Opened this session", staleSays: "no template",
		outdate: func(s scene) { expect.Got(s.DeleteTemplate(s.TB.Context(), "acme/eng", "ready"))(s.TB) },
	},
	{route: "sessions/{id}/run", fill: at("SESSION", "command", "echo hello"), button: "Run", says: "To its session", outdate: endSession, staleSays: "has ended"},
	{route: "sessions/{id}/pause", fill: at("SESSION"), button: "Pause", says: "The session is paused", staleSays: "paused already"},
	{
		route: "sessions/{id}/resume", prepare: func(s scene) { s.ses.Pause() }, fill: at("SESSION"), button: "Resume",
		says: "The session runs again", staleSays: "awake already",
	},
	{route: "sessions/{id}/end", fill: at("SESSION/end"), button: "End", says: "The session has ended.", staleSays: "had ended already"},
	{route: "sessions/{id}/changes", fill: at("SESSION/changes"), button: "Undo", says: "Undone: 1 path", staleSays: "as before already"},
	{route: "sessions/{id}/template", fill: at("SESSION/template", "name", "ready"), button: "Save", says: "Saved the template", staleSays: "Choose another name"},
	{route: "sessions/{id}/links", fill: at("SESSION/links", "port", "3000"), button: "Make the link", says: "Made a link", outdate: endSession, staleSays: "has ended"},
	{
		route: "links/{id}/revoke", fill: at("links"), button: "Revoke", says: "Revoked the link", staleSays: "gone already",
		prepare: func(s scene) {
			expect.Got(s.CreateLink(s.TB.Context(), s.ses.ID, client.LinkRequest{Port: 3000}))(s.TB)
		},
	},
	{
		route: "template/delete", prepare: saveTemplate, fill: at("template/delete?scope=acme/eng&name=ready"), button: "Delete",
		says: "Deleted the template", staleSays: "gone already",
	},
	{route: "profile/edit", fill: at("profile/edit?scope=acme", "name", "builds"), button: "Save", says: "Saved the profile", staleSays: "named builds already"},
	{route: "profile/edit", fill: at("profile/edit?scope=acme&name=default", "cpus", "1"), button: "Save", says: "Saved the profile", staleSays: "somebody has changed"},
	{
		route: "profile/setup", fill: at("profile?scope=acme&name=prepared"), button: "Run the setup",
		says: "The setup has begun", staleSays: "not begun once more",
		prepare: func(s scene) {
			s.Declare("{kind: Profile, name: prepared, scope: acme, setup: [echo ready]}")
			time.Sleep(time.Minute) // in which it runs for the first time
		},
	},
	{route: "scope/edit", fill: at("scope/edit?name=acme/prod", "profile", "default"), button: "Save", says: "Saved the scope", staleSays: "somebody has changed"},
	{
		route: "connector/edit", fill: at("connector/edit?scope=acme&name=tracker", "secret", "x-second"), button: "Save",
		says: "Its new secret is in use", staleSays: "somebody has changed",
	},
	{route: "device/invite", fill: at("device/invite?scope=acme", "name", "desk"), button: "Invite", says: "remit_device_", staleSays: "named desk already"},
	{route: "device/{change}", prepare: enrolLaptop, fill: at("device/disable?scope=acme&name=laptop"), button: "Disable", says: "is disabled now", staleSays: "disabled already"},
	{route: "device/{change}", prepare: enrolLaptop, fill: at("device/revoke?scope=acme&name=laptop"), button: "Revoke", says: "is revoked now", staleSays: "revoked already"},
	{route: "device/{change}", prepare: enrolLaptop, fill: at("device/reassociate?scope=acme&name=laptop"), button: "Re-associate", says: "remit_device_", staleSays: "somebody has changed"},
	{route: "member/edit", fill: at("member/edit?scope=acme&name=member-3", "role", "admin"), button: "Save", says: "Saved the member", staleSays: "somebody has changed"},
	{route: "org/edit", fill: at("org/edit?name=acme", "sessions", "9"), button: "Save", says: "Saved the org", staleSays: "somebody has changed"},
	{
		route: "settings/edit", prepare: func(s scene) { s.Declare("{kind: Settings, runModes: false}") },
		fill: func(_ scene, b *tab) { b.open("settings/edit").tick("runModes") }, button: "Save", says: "Saved the settings", staleSays: "somebody has changed",
	},
	{route: "token/new", fill: at("token/new?org=acme&member=member-3"), button: "Make the token", says: "Copy it now", outdate: deleteMember, staleSays: "member-3"},
	{
		route: "token/revoke", button: "Revoke", says: "Revoked the token", staleSays: "gone already",
		fill: func(_ scene, b *tab) { b.open("tokens?scope=acme/@member-3").press("Revoke") },
	},
	{route: "delete", fill: at("delete?kind=Connector&scope=acme&name=tracker"), button: "Delete", says: "Deleted the connector", staleSays: "gone already"},
}

// begin returns a scene, and the administrator's tab with the form filled in.
func (c formCase) begin(t *testing.T) (scene, *tab) {
	t.Helper()
	s := newScene(t)
	if c.prepare != nil {
		c.prepare(s)
	}
	b := signedIn(t, s.Broker, s.Secret)
	c.fill(s, b)
	return s, b
}

// sendTwice sends the form with a double click, and then once more.
func (c formCase) sendTwice(t *testing.T) {
	s, b := c.begin(t)
	before := s.effects()
	form := b.pressing(c.button)
	var clicks sync.WaitGroup
	for range 2 {
		clicks.Go(func() { b.another().send(form).lacks("already", "somebody has") })
	}
	clicks.Wait()
	after := s.effects()
	caused := strings.Fields(strings.TrimSuffix(after, before))
	if kinds := slices.Compact(slices.Sorted(slices.Values(caused))); len(caused) == 0 || len(kinds) != len(caused) {
		t.Errorf("a double click has no effect, or one twice: %s", caused)
	}

	b.send(form).shows(c.says)
	expect.Equal(t, "the next page is the answer to a GET", b.shown.form == nil, true)
	b.reload()
	expect.Equal(t, "the effects", s.effects(), after)
}

func (c formCase) sendStale(t *testing.T) {
	s, b := c.begin(t)
	if c.outdate != nil {
		c.outdate(s)
	} else {
		other := b.another()
		c.fill(s, other)
		other.press(c.button).shows(c.says)
	}
	before := s.effects()
	b.press(c.button).shows(c.staleSays).lacks(c.says)
	expect.Equal(t, "the effects", s.effects(), before)
}

func TestEveryFormIsSafeToSendTwiceAndFromAStalePage(t *testing.T) {
	for _, route := range console.ChangeRoutes() {
		if !slices.ContainsFunc(formCases, func(c formCase) bool { return c.route == route }) {
			t.Errorf("no case sends a form to %s", route)
		}
	}
	for _, c := range formCases {
		for how, test := range map[string]func(*testing.T){"twice": c.sendTwice, "stale": c.sendStale} {
			t.Run(c.route+" "+c.button+" "+how, func(t *testing.T) { inprocess.Bubble(t, test) })
		}
	}
}
