// Package drive holds the steps that tests take through a broker's client, whether the broker is a program with real
// sandboxes or is in the test's own process. A step that fails ends the test.
package drive

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

// Apply applies YAML documents as one file, and returns the broker's refusal.
func Apply(tb testing.TB, c *client.Client, documents ...string) error {
	file := strings.NewReader(strings.Join(documents, "\n---\n"))
	return expect.Failure(c.Apply(tb.Context(), file, client.ApplyOptions{Source: "file"}))
}

// Acme is an org with an Owner, an Admin and a member, which are member-1, member-2 and member-3.
const Acme = `
- {kind: Org, name: acme, privateRanges: [10.20.0.0/16]}
- {kind: Member, name: member-1, scope: acme, role: owner}
- {kind: Member, name: member-2, scope: acme, role: admin}
- {kind: Member, name: member-3, scope: acme}`

// AskAboutDeploys is a rule for remit.command, by which a program named deploy needs a person's approval.
const AskAboutDeploys = `ask contains {"code": "deploy", "message": "deploys need a person"} if {
	some p in input.programs
	p.name == "deploy"
}`

// Admin is a test that acts as a broker's service administrator.
type Admin struct {
	TB testing.TB
	*client.Client
}

// Declare applies YAML documents.
func (a Admin) Declare(documents ...string) {
	a.TB.Helper()
	expect.OK(a.TB, Apply(a.TB, a.Client, documents...))
}

// Profile replaces the default org's profile by one with the fields.
func (a Admin) Profile(fields string) {
	a.TB.Helper()
	a.Declare("{kind: Profile, name: default, scope: default, " + fields + "}")
}

// Grant gives the default org connectors, each a name and its other fields, in place of those that it had.
func (a Admin) Grant(connectors ...string) {
	a.TB.Helper()
	var documents, names []string
	for _, fields := range connectors {
		name, _, _ := strings.Cut(fields, ",")
		documents = append(documents, "{kind: Connector, scope: default, name: "+fields+"}")
		names = append(names, name)
	}
	a.Declare(append(documents, "{kind: Scope, name: default, connectors: ["+strings.Join(names, ", ")+"]}")...)
}

// Token returns the secret of a new token for a member, or with no member for the org's platform.
func (a Admin) Token(org, member string) string {
	a.TB.Helper()
	req := client.TokenRequest{Kind: client.PrincipalMember, Org: org, Member: member}
	if member == "" {
		req.Kind = client.PrincipalPlatform
	}
	return expect.Got(a.CreateToken(a.TB.Context(), req))(a.TB).Secret
}

// Records returns the latest 200 audit records that match, newest first.
func (a Admin) Records(q client.AuditQuery) []client.AuditRecord {
	a.TB.Helper()
	q.Limit = 200
	return expect.Got(a.Audit(a.TB.Context(), q))(a.TB).Records
}

// Export returns the whole audit log.
func (a Admin) Export() string {
	a.TB.Helper()
	export := expect.Got(a.ExportAudit(a.TB.Context(), ""))(a.TB)
	defer export.Close()
	return Text(a.TB, export)
}

// Finish ends every session, deletes every kept disk, template and prepared environment, and checks that the audit log
// verifies. It works in a test's clean-up too.
func (a Admin) Finish() {
	a.TB.Helper()
	ctx := context.Background()
	a.removeSetups(ctx)
	for more := true; more; {
		page := expect.Got(a.Sessions(ctx, client.SessionQuery{}))(a.TB)
		for _, session := range page.Sessions {
			expect.Got(a.EndSession(ctx, session.ID))(a.TB)
		}
		more = page.Next != ""
	}
	for query, more := (client.SessionQuery{All: true}), true; more; more = query.Cursor != "" {
		page := expect.Got(a.Sessions(ctx, query))(a.TB)
		for _, session := range page.Sessions {
			if session.FilesKeptUntil != nil {
				expect.Got(a.EndSession(ctx, session.ID))(a.TB)
			}
		}
		query.Cursor = page.Next
	}
	for _, template := range expect.Got(a.Templates(ctx, "", ""))(a.TB).Templates {
		expect.Got(a.DeleteTemplate(ctx, template.Scope, template.Name))(a.TB)
	}
	if report := expect.Got(a.VerifyAudit(ctx, ""))(a.TB); !report.OK {
		a.TB.Errorf("the audit log does not verify: %v", report.Faults)
	}
}

// removeSetups takes the setup out of each profile, and waits until the broker has deleted its environment.
func (a Admin) removeSetups(ctx context.Context) {
	a.TB.Helper()
	for _, profile := range expect.Got(a.Resources(ctx, client.Ref{Kind: client.KindProfile}))(a.TB).Profiles {
		if len(profile.Setup) == 0 {
			continue
		}
		setup := expect.Got(a.Setup(ctx, profile.Scope, profile.Name))(a.TB)
		deletions := func() int {
			return len(expect.Got(a.Audit(ctx, client.AuditQuery{Kind: "setup.deleted"}))(a.TB).Records)
		}
		before := deletions()
		plain := fmt.Sprintf("{kind: Profile, name: %s, scope: '%s'}", profile.Name, profile.Scope)
		expect.Got(a.Apply(ctx, strings.NewReader(plain), client.ApplyOptions{}))(a.TB)
		expect.Eventually(a.TB, "its environment is deleted", func() bool { return setup.PreparedAt == nil || deletions() > before })
	}
}

// DeviceChoices returns the form for choosing a profile's device as words, such as "lab(org's):device_disabled own".
func DeviceChoices(tb testing.TB, c *client.Client, scope, profile string) string {
	tb.Helper()
	form := expect.Got(c.DeviceChoices(tb.Context(), scope, profile))(tb)
	var words []string
	for _, choice := range form.Choices {
		word := choice.Name
		if choice.ProvidedByOrg {
			word += "(org's)"
		}
		if choice.Unavailable != nil {
			word += ":" + string(choice.Unavailable.Code)
		}
		words = append(words, word)
	}
	if form.Conditions != "" {
		words = append(words, "[conditions]")
	}
	return strings.Join(words, " ")
}

// TurnIsRefused checks that a turn cannot begin in a scope, and that the refusal names its decision.
func TurnIsRefused(tb testing.TB, c *client.Client, scope string, code client.Code) {
	tb.Helper()
	_, err := c.BeginTurn(tb.Context(), client.TurnRequest{Scope: scope, Conversation: "refused"})
	if expect.Refused(tb, err, code).DecisionID == "" {
		tb.Errorf("%s has no decision", code)
	}
}
