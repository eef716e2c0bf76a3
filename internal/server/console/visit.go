package console

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// refreshHeader marks the requests with which a page keeps itself fresh.
const refreshHeader = "Remit-Refresh"

// visit is one request. Templates use its exported parts.
type visit struct {
	console *Console
	w       http.ResponseWriter
	r       *http.Request
	// Who is the zero principal until they have signed in. secret is their cookie's.
	Who    guard.Principal
	secret string
	// releaseSlot lets the org's other pages go ahead, for a page that is about to wait.
	releaseSlot func()
	// receiptID names the receipt of the change that is being carried out.
	receiptID string

	// Outcome is what came of the form that has led to this page.
	Outcome outcome
	// Problem is why that form was not taken, or why the page cannot be shown.
	Problem *client.Problem
	// values are those that the page's fields start with.
	values url.Values
	// refreshEvery is zero unless the page keeps itself fresh. After is then what it sends back, to be told only of something newer.
	refreshEvery time.Duration
	After        string
}

func (v *visit) ctx() context.Context { return v.r.Context() }

// id returns the one in the path.
func (v *visit) id() string { return v.r.PathValue("id") }

// Query returns a parameter of the URL.
func (v *visit) Query(name string) string { return strings.TrimSpace(v.r.URL.Query().Get(name)) }

// field returns the value of a field of the posted form.
func (v *visit) field(name string) string { return tidy(v.r.PostForm.Get(name)) }

func tidy(typed string) string { return strings.TrimSpace(strings.ReplaceAll(typed, "\r\n", "\n")) }

// Here returns the page's address beneath [Root].
func (v *visit) Here() string { return strings.TrimPrefix(v.r.URL.RequestURI(), Root) }

// RefreshMillis returns how often the page keeps itself fresh, or 0.
func (v *visit) RefreshMillis() int64 { return v.refreshEvery.Milliseconds() }

// IsAdministrator reports whether the visitor runs the broker.
func (v *visit) IsAdministrator() bool { return v.Who.Kind == client.PrincipalAdministrator }

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.r, to, http.StatusSeeOther)
	return nil
}

// pageAt returns the address of a page beneath [Root] that a browser has named. Anything else leads to the overview.
func pageAt(named string) string {
	page, _, _ := strings.Cut(named, "?")
	if strings.ContainsAny(page, `\%#`) || path.Join(Root, page) != Root+page {
		return Root
	}
	return Root + named
}

// visited reads a request's form, serves it, and shows any error as a page.
func (c *Console) visited(serve func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{console: c, w: w, r: r, values: url.Values{}}
		if r.Method == http.MethodPost && c.admit(v) != nil { // so that a large form counts against its own org
			v.Who = guard.Principal{}
		}
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(30 * time.Second))
		r.Body = http.MaxBytesReader(w, httplimit.LimitLargeBody(r.Context(), r.Body), maxForm)
		err := r.ParseForm()
		_ = control.SetReadDeadline(time.Time{})
		if err != nil {
			err = fault.Invalid("the form is malformed, or larger than 1 MiB")
		} else {
			err = serve(v)
		}
		if err != nil {
			v.showProblem(err)
		}
	})
}

// admit finds out who has signed in with the browser.
func (c *Console) admit(v *visit) (err error) {
	v.secret = c.cookie(v, signInCookie)
	v.Who, err = c.Guard.SignedIn(v.ctx(), v.secret)
	if err == nil {
		httplimit.ForOrg(v.ctx(), v.Who.Party())
	}
	return err
}

func isSignedOut(err error) bool { return client.CodeOf(err) == client.CodeUnauthenticated }

// asPage serves a page to those who have signed in, with what came of the form that has led to it.
func (c *Console) asPage(page func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		err := c.admit(v)
		if err == nil {
			v.releaseSlot, err = httplimit.AwaitAnswerSlot(v.ctx())
		}
		if err == nil {
			c.takeOutcome(v)
			err = page(v)
		}
		if isSignedOut(err) {
			return v.redirect(link("sign-in", "next", v.Here()))
		}
		return err
	}
}
