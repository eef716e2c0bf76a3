//go:build linux || darwin

package console_test

import (
	"cmp"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// tab is one of a browser that runs no script and has no style sheet. What needs those is tested in Chromium, in integration.
type tab struct {
	*testing.T
	browser *http.Client
	page    *html.Node
	// shown is the request that the page is the answer to, which a reload repeats.
	shown request
}

// request is a GET if it has no form.
type request struct {
	to   *url.URL
	form url.Values
}

func newTab(t *testing.T, b *inprocess.Broker) *tab {
	t.Helper()
	return &tab{T: t, browser: &http.Client{Transport: b.HTTP.Transport, Jar: expect.Got(cookiejar.New(nil))(t)}}
}

func signedIn(t *testing.T, b *inprocess.Broker, token string) *tab {
	t.Helper()
	return newTab(t, b).open("sign-in").fill("token", token).press("Sign in with the token")
}

// another returns a new tab of the same browser.
func (b *tab) another() *tab { return &tab{T: b.T, browser: b.browser} }

func (b *tab) open(page string) *tab {
	b.Helper()
	return b.send(request{to: expect.Got(url.Parse(inprocess.URL + "/console/" + page))(b)})
}

func (b *tab) reload() *tab {
	b.Helper()
	return b.send(b.shown)
}

func (b *tab) send(r request) *tab {
	b.Helper()
	method := http.MethodGet
	if r.form != nil {
		method = http.MethodPost
	}
	req := expect.Got(http.NewRequestWithContext(b.Context(), method, r.to.String(), strings.NewReader(r.form.Encode())))(b)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if b.shown.to != nil {
		req.Header.Set("Referer", b.shown.to.String())
	}
	resp, err := b.browser.Do(req)
	expect.OK(b, err)
	defer resp.Body.Close()
	b.page = expect.Got(html.Parse(resp.Body))(b)
	b.shown = request{to: resp.Request.URL}
	if resp.Request.Method == http.MethodPost {
		b.shown.form = r.form
	}
	if resp.StatusCode == http.StatusInternalServerError {
		b.Fatalf("%s has failed:\n%s", r.to, b.text())
	}
	return b
}

// press follows a link or presses a button, by the start of its text or its label.
func (b *tab) press(text string) *tab {
	b.Helper()
	return b.send(b.pressing(text))
}

// pressing returns the request that press would send.
func (b *tab) pressing(text string) request {
	b.Helper()
	control := b.find("a link or button "+text, func(n *html.Node) bool {
		isControl := n.Data == "a" || n.Data == "button"
		return isControl && (strings.HasPrefix(textOf(n), text) || attribute(n, "aria-label") == text)
	})
	if control.Data == "a" {
		return request{to: expect.Got(b.shown.to.Parse(attribute(control, "href")))(b)}
	}
	form := control
	for form.Data != "form" {
		form = form.Parent
	}
	r := request{to: expect.Got(b.shown.to.Parse(attribute(form, "action")))(b), form: valuesOf(form)}
	if name := attribute(control, "name"); name != "" {
		r.form.Add(name, attribute(control, "value"))
	}
	if attribute(form, "method") != "post" {
		r.to.RawQuery = r.form.Encode()
		r.form = nil
	}
	return r
}

// valuesOf returns what a browser sends of the fields beneath a node.
func valuesOf(form *html.Node) url.Values {
	values := url.Values{}
	for n := range form.Descendants() {
		name, kind := attribute(n, "name"), attribute(n, "type")
		switch {
		case name == "" || n.Data == "button":
		case kind == "checkbox" || kind == "radio":
			if has(n, "checked") {
				values.Add(name, attribute(n, "value"))
			}
		case has(n, "value") || n.Data == "input":
			values.Add(name, attribute(n, "value"))
		case n.Data == "select":
			values.Add(name, chosen(n))
		case n.FirstChild != nil:
			values.Add(name, n.FirstChild.Data)
		default:
			values.Add(name, "")
		}
	}
	return values
}

func chosen(list *html.Node) string {
	var first, selected *html.Node
	for n := range list.Descendants() {
		if n.Data == "option" {
			first = cmp.Or(first, n)
		}
		if has(n, "selected") {
			selected = n
		}
	}
	option := cmp.Or(selected, first)
	if has(option, "value") {
		return attribute(option, "value")
	}
	return textOf(option)
}

func (b *tab) field(name string) *html.Node {
	b.Helper()
	return b.find("a field "+name, func(n *html.Node) bool { return attribute(n, "name") == name && attribute(n, "type") != "hidden" })
}

// fill gives a field a value.
func (b *tab) fill(name, value string) *tab {
	b.Helper()
	set(b.field(name), "value", value)
	return b
}

// holds checks the value of a field.
func (b *tab) holds(name, value string) *tab {
	b.Helper()
	expect.Equal(b, "the field "+name, valuesOf(b.field(name).Parent).Get(name), value)
	return b
}

// blames checks that a field is marked as the one at fault.
func (b *tab) blames(name string) *tab {
	b.Helper()
	expect.Equal(b, "aria-invalid of "+name, attribute(b.field(name), "aria-invalid"), "true")
	return b
}

// tick checks the box or the radio button that has a value, or else a name.
func (b *tab) tick(value string) *tab {
	b.Helper()
	box := b.find("a box "+value, func(n *html.Node) bool {
		kind := attribute(n, "type")
		return (kind == "checkbox" || kind == "radio") && (attribute(n, "value") == value || attribute(n, "name") == value)
	})
	for n := range b.page.Descendants() {
		if attribute(n, "type") == "radio" && attribute(n, "name") == attribute(box, "name") {
			unset(n, "checked")
		}
	}
	set(box, "checked", "")
	return b
}

// find returns the first element that matches, with those of the content before those of the navigation.
func (b *tab) find(what string, matches func(*html.Node) bool) *html.Node {
	b.Helper()
	for _, within := range []*html.Node{b.content(), b.page} {
		for n := range within.Descendants() {
			if n.Type == html.ElementNode && matches(n) {
				return n
			}
		}
	}
	b.Fatalf("%s does not have %s:\n%s", b.shown.to, what, b.text())
	return nil
}

func (b *tab) content() *html.Node {
	for n := range b.page.Descendants() {
		if n.Type == html.ElementNode && n.Data == "main" {
			return n
		}
	}
	return b.page
}

func (b *tab) text() string { return textOf(b.content()) }

// textAt returns that of the element with an id.
func (b *tab) textAt(id string) string {
	b.Helper()
	return textOf(b.find("#"+id, func(n *html.Node) bool { return attribute(n, "id") == id }))
}

func (b *tab) shows(texts ...string) *tab {
	b.Helper()
	expect.Contains(b, b.text(), texts...)
	return b
}

// showsInOrder checks that each text comes after the one before it.
func (b *tab) showsInOrder(texts ...string) {
	b.Helper()
	rest := b.text()
	for _, text := range texts {
		var found bool
		_, rest, found = strings.Cut(rest, text)
		if !found {
			b.Fatalf("%q is missing or out of order:\n%s", text, b.text())
		}
	}
}

func (b *tab) lacks(texts ...string) *tab {
	b.Helper()
	for _, text := range texts {
		if strings.Contains(b.text(), text) {
			b.Errorf("%q is on the page:\n%s", text, b.text())
		}
	}
	return b
}

// textOf returns the words beneath a node, with one space between them.
func textOf(node *html.Node) string {
	var text strings.Builder
	for n := range node.Descendants() {
		switch {
		case n.Type == html.TextNode && !has(n.Parent, "hidden"):
			text.WriteString(n.Data)
		case slices.Contains([]string{"dt", "dd", "p", "td", "li", "h2", "pre"}, n.Data):
			text.WriteString(" ")
		}
	}
	return strings.Join(strings.Fields(text.String()), " ")
}

func has(n *html.Node, name string) bool {
	return slices.ContainsFunc(n.Attr, func(a html.Attribute) bool { return a.Key == name })
}

func attribute(n *html.Node, name string) string {
	for _, a := range n.Attr {
		if a.Key == name {
			return a.Val
		}
	}
	return ""
}

func unset(n *html.Node, name string) {
	n.Attr = slices.DeleteFunc(n.Attr, func(a html.Attribute) bool { return a.Key == name })
}

func set(n *html.Node, name, value string) {
	unset(n, name)
	n.Attr = append(n.Attr, html.Attribute{Key: name, Val: value})
}
