package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"iter"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/internal/service/session"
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
		"command":    func(e client.Exec) string { return redact.Command(cmp.Or(e.Command, plain.Shell(e.Argv))) },
		"person":     guard.Person,
		"redact":     redact.Command,
		"bytes":      plain.Bytes,
		"isSetup":    session.IsSetup,
		"isSession":  func(from string) bool { return ids.PrefixOf(from) == ids.Session },
		"classes":    classes,
		"stepName":   func(step client.ApprovalStep) string { return strings.TrimPrefix(string(step.Type), "approval.") },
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
	"failed":       "bad",
	"refused":      "bad",
	"warn":         "wait",
	"requested":    "wait",
	"used":         "good",
	"expired":      "bad",
	"ready":        "good",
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
	return readableJSON.Replace(out.String())
}

// readableJSON takes back the escapes with which JSON is made safe for HTML, since the templates see to that.
var readableJSON = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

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
