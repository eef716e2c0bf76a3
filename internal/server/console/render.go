package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"link":       link,
		"badge":      badge,
		"when":       when,
		"cut":        plain.Cut,
		"join":       strings.Join,
		"indent":     indent,
		"summary":    summary,
		"command":    func(e client.Exec) string { return cmp.Or(e.Command, plain.Shell(e.Argv)) },
		"person":     func(principal string) string { name, _, _ := strings.Cut(principal, ":tok_"); return name },
		"effective":  guard.Effective,
		"has":        slices.Contains[[]string],
		"list":       func(items ...string) []string { return items },
		"hunks":      hunks,
		"patchClass": patchClass,
		"status":     func(e client.Exec) int { return *e.ExitCode },
		"isDirect":   func(name string) bool { return scope.Scope(name).Kind() == scope.Direct },
	}).ParseFS(assets, "pages/*.html"))
})

type page[T any] struct {
	*visit
	Title string
	Data  T
}

// show renders a page. The templates keep text from being markup. Then whatever is not printable, such as
// a terminal's escapes or a mark that reorders text, is spelt out, in one place for the whole page.
func show[T any](v *visit, name, title string, data T) error {
	var html bytes.Buffer
	if err := templates().ExecuteTemplate(&html, name, page[T]{v, title, data}); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if v.Problem != nil {
		v.w.WriteHeader(v.Problem.Status)
	}
	_ = http.NewResponseController(v.w).SetWriteDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(v.w, plain.Text(html.String()))
	return nil
}

// link returns the address of a page, with parameters as pairs. Empty ones are left out.
func link(path string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return (&url.URL{Path: Root + path, RawQuery: query.Encode()}).String()
}

// With returns this page's address with one parameter changed.
func (v *visit) With(name, value string) string {
	query := v.r.URL.Query()
	query.Del("done")
	query.Set(name, value)
	return (&url.URL{Path: v.r.URL.Path, RawQuery: query.Encode()}).String()
}

// At reports whether the page is one of a section, whose name is in the plural.
func (v *visit) At(section string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(v.r.URL.Path, Root), "/")
	return first == section || section != "" && first+"s" == section || first == "execs" && section == "sessions"
}

// Done says what the last form has done. The URL only picks the words, so that no link can put others here.
func (v *visit) Done() string {
	return doneMessages[v.Query("done")]
}

var doneMessages = map[string]string{
	"saved":      "Saved.",
	"deleted":    "Deleted.",
	"allow":      "Approved.",
	"deny":       "Denied.",
	"ended":      "The session has ended.",
	"paused":     "The session is paused.",
	"resumed":    "The session runs again.",
	"changed":    "The device has been changed.",
	"signed-out": "You are signed out.",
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

var tones = map[string]string{
	"allow":        "good",
	"approved":     "good",
	"online":       "good",
	"running":      "good",
	"added":        "good",
	"enabled":      "good",
	"deny":         "bad",
	"denied":       "bad",
	"revoked":      "bad",
	"lost":         "bad",
	"deleted":      "bad",
	"unavailable":  "bad",
	"disabled":     "bad",
	"ask":          "wait",
	"pending":      "wait",
	"starting":     "wait",
	"updating":     "wait",
	"paused":       "wait",
	"modified":     "wait",
	"public":       "wait",
	"unrestricted": "wait",
}

// badge takes any of the API's named strings, which templates do not convert.
func badge(word any) template.HTML {
	text := fmt.Sprint(word)
	if text == "" {
		return ""
	}
	return template.HTML(`<span class="badge ` + tones[text] + `">` + template.HTMLEscapeString(text) + `</span>`)
}

func when(t time.Time) template.HTML {
	return template.HTML(fmt.Sprintf(`<time datetime="%s">%s</time>`, t.UTC().Format(time.RFC3339),
		t.UTC().Format(time.DateTime)))
}

func indent(text json.RawMessage) string {
	var out bytes.Buffer
	if json.Indent(&out, text, "", "  ") != nil {
		return string(text)
	}
	return strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(out.String())
}

func summary(r client.AuditRecord) string {
	payload := struct{ Summary string }{"(erased)"}
	_ = json.Unmarshal(r.Payload, &payload) // a damaged record is reported when the log is verified
	return payload.Summary
}

// hunks returns a patch's lines, without the names of its file.
func hunks(patch string) iter.Seq[string] {
	return strings.Lines(patch[strings.Index(patch, "\n@@")+1:])
}

func patchClass(line string) string {
	switch line[0] {
	case '+':
		return "plus"
	case '-':
		return "minus"
	case '@':
		return "hunk"
	}
	return ""
}
