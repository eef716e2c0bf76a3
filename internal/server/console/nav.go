package console

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

// section is an entry of the navigation.
type section struct {
	// Group is set on the first of each group.
	Group, Title, Path string
}

var sections = []section{
	{"Watch", "Overview", ""},
	{"", "Approvals", "approvals"},
	{"", "Sessions", "sessions"},
	{"", "Alerts", "alerts"},
	{"", "Audit", "audit"},
	{"Work", "Templates", "templates"},
	{"", "Links", "links"},
	{"Configure", "Profiles", "profiles"},
	{"", "Scopes", "scopes"},
	{"", "Devices", "devices"},
	{"", "Connectors", "connectors"},
	{"People", "Members", "members"},
	{"", "Tokens", "tokens"},
	{"", "Orgs", "orgs"},
	{"", "My resources", "me"},
}

// Sections returns those that the visitor has a use for.
func (v *visit) Sections() (shown []section) {
	var group string
	for _, s := range sections {
		group = cmp.Or(s.Group, group)
		hidden := (s.Path == "members" && !v.May(string(policies.ResourceRead), v.Who.Org, string(client.KindMember))) ||
			(s.Path == "orgs" && !v.IsAdministrator()) || (s.Path == "me" && v.Own() == "")
		if !hidden {
			shown = append(shown, section{group, s.Title, s.Path})
			group = ""
		}
	}
	return shown
}

// At reports whether the page is one of a section, whose name is in the plural.
func (v *visit) At(section string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(v.r.URL.Path, Root), "/")
	switch first {
	case "execs":
		first = "sessions"
	case "delete":
		first = strings.ToLower(v.Query("kind"))
	}
	return first == section || (section != "" && first+"s" == section)
}

// With returns this page's address with some parameters changed, which are given as pairs.
func (v *visit) With(pairs ...string) string {
	query := v.r.URL.Query()
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return (&url.URL{Path: v.r.URL.Path, RawQuery: query.Encode()}).String()
}

// May reports whether remit.access lets the visitor do something in a scope, with a kind of resource or "".
func (v *visit) May(action, in, kind string) bool {
	request := guard.Request{Action: policies.Action(action), Scope: scope.Scope(in)}
	if kind != "" {
		request.Resource = &policies.Resource{Kind: kind}
	}
	return v.console.Guard.May(v.ctx(), v.Who, request)
}

// Own returns the visitor's direct chat, or "" if they are no member.
func (v *visit) Own() string {
	if v.Who.Kind != client.PrincipalMember {
		return ""
	}
	return string(scope.DirectChat(v.Who.Org, v.Who.Member))
}

// Owner returns the scope that will own a new resource: the page's scope if the visitor may put it there, or else the
// visitor's own direct chat.
func (v *visit) Owner(kind string) string {
	in := scope.Scope(cmp.Or(v.Query("scope"), string(v.Who.Home())))
	if in.Kind() != scope.Direct || kind == string(client.KindMember) {
		in = scope.Scope(in.Org())
	}
	if v.May(string(policies.ResourceWrite), string(in), kind) {
		return string(in)
	}
	if kind != string(client.KindMember) && v.Own() != "" && v.May(string(policies.ResourceWrite), v.Own(), kind) {
		return v.Own()
	}
	return ""
}

// scopeFor returns the scope that a listing is about: the one that is asked for, or else the widest in which the visitor may do
// an action.
func (v *visit) scopeFor(action policies.Action) string {
	if v.Query("scope") != "" || v.May(string(action), v.Who.Org, "") {
		return v.Query("scope")
	}
	return v.Own()
}
