//go:build linux

package integration

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/remit-exec/remit/internal/testengine"
)

var screenshots = flag.String("screenshots", "", "keep a picture of each page of the console in this folder")

// browser is a headless Chromium that is worked by the keyboard alone.
type browser struct {
	*testing.T
	tab  context.Context //nolint:containedctx // It is chromedp's handle.
	root string
}

// newBrowser fails the test for each message in its console, but for those that hold one of the expected texts.
func newBrowser(t *testing.T, s *server, expected ...string) browser {
	expected = append(expected, "Failed to load resource", "[DOM]")
	t.Helper()
	testengine.Require(t, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(testengine.WaitLimit))
	life, end := context.WithTimeout(context.Background(), 6*testengine.WaitLimit)
	process, kill := chromedp.NewExecAllocator(life, options...)
	tab, closeTab := chromedp.NewContext(process)
	b := browser{t, tab, s.url + "/console/"}
	heard := make(chan struct{})
	t.Cleanup(func() { closeTab(); kill(); end(); <-heard })
	err := chromedp.Do(tab)
	messages := chromedp.Console(tab)
	go func() { // which has the errors of scripts, and what the content security policy has blocked
		defer close(heard)
		for message, err := range messages {
			text := fmt.Sprint(message)
			if err == nil && !slices.ContainsFunc(expected, func(part string) bool { return strings.Contains(text, part) }) {
				t.Errorf("the browser says: %s", text)
			}
		}
	}()
	ok(t, err)
	return b
}

func (s *server) tokenOf(org, member string) string {
	s.tb.Helper()
	return s.asAdmin().Token(org, member)
}

func signedIn(t *testing.T, s *server, token string) browser {
	t.Helper()
	return newBrowser(t, s).open("sign-in").fill("token", token).press("Sign in with the token")
}

func (b browser) eval(script string, args ...any) string {
	b.Helper()
	return got(chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+fmt.Sprintf(script, args...)+")")))(b.T)
}

func (b browser) open(page string) browser {
	b.Helper()
	ok(b, chromedp.Do(b.tab, chromedp.Navigate(b.root+page)))
	return b
}

func (b browser) text() string { b.Helper(); return b.eval("document.body.innerText") }

func (b browser) shows(texts ...string) browser {
	b.Helper()
	contains(b, b.text(), texts...)
	return b
}

func (b browser) lacks(texts ...string) browser {
	b.Helper()
	for _, text := range texts {
		if page := b.text(); strings.Contains(page, text) {
			b.Errorf("%q is on the page:\n%s", text, page)
		}
	}
	return b
}

// await waits for text to appear, with no new load of the page.
func (b browser) await(text string) browser {
	b.Helper()
	testengine.Eventually(b, "the page shows "+text, func() bool { return strings.Contains(b.text(), text) })
	return b
}

// focus moves to the first visible element that a selector and a condition on e pick, those of the content first.
func (b browser) focus(selector, condition string) {
	b.Helper()
	const script = `(e => (e?.focus(), e?.select?.(), e && e === document.activeElement && e.tabIndex >= 0))(
		[...document.querySelectorAll('main :is(%[1]s)'), ...document.querySelectorAll('%[1]s')].find(e => e.checkVisibility() && %s))`
	if b.eval(script, selector, condition) != "true" {
		b.Fatalf("the keyboard reaches no %s with %s:\n%s", selector, condition, b.text())
	}
}

// press follows a link or presses a button, by the start of its text, and waits for the next page.
func (b browser) press(text string) browser {
	b.Helper()
	b.focus("a, button", fmt.Sprintf("e.innerText.startsWith(%q)", text))
	got(chromedp.RunResponse(b.tab, chromedp.KeyEvent(kb.Enter)))(b.T)
	return b
}

// fill types into a field, or picks from a list by typing.
func (b browser) fill(name, text string) browser {
	b.Helper()
	b.focus("input, textarea, select", fmt.Sprintf("e.name == %q", name))
	ok(b, chromedp.Do(b.tab, chromedp.KeyEvent(text)))
	return b
}

// tick presses the space bar on a radio button or a checkbox with a value, or on a summary with a text.
func (b browser) tick(value string) browser {
	b.Helper()
	b.focus("input, summary", fmt.Sprintf("(e.value ?? e.innerText) == %q", value))
	ok(b, chromedp.Do(b.tab, chromedp.KeyEvent(" ")))
	return b
}

// look checks what every page owes, on a desk and on a phone.
func (b browser) look(name string) browser {
	b.Helper()
	for _, width := range []int64{375, 1280} {
		ok(b, chromedp.Do(b.tab, chromedp.EmulateViewport(width, 800)))
		equal(b, name+": wider than the screen, headings, unnamed fields, fetched from elsewhere", b.eval(`[
			document.documentElement.scrollWidth > innerWidth, document.querySelectorAll('h1').length,
			[...document.querySelectorAll('input:not([type=hidden]), select, textarea')].filter(e => !e.labels.length && !e.ariaLabel).length,
			performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length]`),
			"false,1,0,0")
		if *screenshots != "" {
			b.photograph(fmt.Sprintf("%d-%s", width, name))
		}
	}
	return b
}

// photograph keeps a picture of the page in each colour scheme.
func (b browser) photograph(name string) {
	b.Helper()
	for _, scheme := range []string{"dark", "light"} {
		b.eval("document.documentElement.style.colorScheme = %q", scheme)
		picture := got(chromedp.Run(b.tab, chromedp.FullScreenshot(100)))(b.T)
		ok(b, os.WriteFile(filepath.Join(*screenshots, scheme+"-"+name+".png"), picture, 0o644))
	}
}

// on returns the same tab, for the pages of another replica.
func (b browser) on(s *server) browser {
	b.root = s.url + "/console/"
	return b
}

// sendFormTo posts the page's form to another replica too, with the browser's sign-in.
func (b browser) sendFormTo(other *server) {
	b.Helper()
	form := got(url.ParseQuery(b.eval("new URLSearchParams(new FormData(document.querySelector('main form')))")))(b.T)
	cookies := got(chromedp.Call(b.tab, network.GetCookies, network.GetCookiesParams{}))(b.T).Cookies
	signIn := cookies[slices.IndexFunc(cookies, func(c *network.Cookie) bool { return c.Name == "remit" })]
	other.visitor(b.T).send(form.Get("from"), form, "Cookie", "remit="+signIn.Value)
}
