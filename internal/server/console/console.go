// Package console is the front door for people: pages that the broker renders itself. Like the API it
// only translates, so policy and audit are in the services.
package console

import (
	"context"
	"crypto/subtle"
	"embed"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/approval"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/admin"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/service/workbench"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

// Root is the path beneath which the console is served.
const Root = "/console/"

const (
	maxForm = 1 << 20
	// contentPolicy allows nothing inline, and nothing from elsewhere.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

//go:embed pages static
var assets embed.FS

// Console serves the pages. Set its fields before use.
type Console struct {
	Guard     *guard.Guard
	Catalog   *catalog.Catalog
	Sessions  *session.Service
	Execs     *exec.Service
	Files     *files.Service
	Links     *links.Service
	Approvals *approval.Service
	Admin     *admin.Service
	Workbench *workbench.Service
	// URL is where people reach the broker.
	URL string
	// Provider is nil unless people can sign in through one.
	Provider *Provider
	Logger   *slog.Logger
}

// Handler serves all beneath [Root].
func (c *Console) Handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(routes map[string]func(*visit) error, signedIn bool) {
		for route, serve := range routes {
			method, path, _ := strings.Cut(route, " ")
			mux.Handle(strings.TrimSpace(method+" "+Root+path), c.wrap(serve, signedIn))
		}
	}
	handle(map[string]func(*visit) error{
		"GET sign-in":       c.signInPage,
		"POST sign-in":      c.signIn,
		"GET oidc":          c.leaveForProvider,
		"GET oidc/callback": c.backFromProvider,
		" ":                 func(*visit) error { return errNoPage() },
	}, false)
	handle(map[string]func(*visit) error{
		"GET {$}":                    c.overview,
		"GET me":                     c.ownResources,
		"POST sign-out":              c.signOut,
		"GET approvals":              c.approvals,
		"POST approvals/{id}":        c.answer,
		"GET sessions":               c.sessions,
		"GET sessions/{id}":          c.session,
		"GET execs/{id}":             c.exec,
		"POST sessions/{id}/pause":   c.pauseSession,
		"POST sessions/{id}/resume":  c.resumeSession,
		"GET sessions/{id}/end":      c.confirmEnd,
		"POST sessions/{id}/end":     c.endSession,
		"GET sessions/{id}/changes":  c.changes,
		"POST sessions/{id}/changes": c.undo,
		"GET link":                   c.openLink,
		"GET audit":                  c.audit,
		"GET audit/{id}":             c.record,
		"GET profiles":               c.profiles,
		"GET profile":                c.profile,
		"GET profile/edit":           c.editProfile,
		"POST profile/edit":          c.editProfile,
		"GET scopes":                 c.scopes,
		"GET scope":                  c.scope,
		"GET scope/edit":             c.editScope,
		"POST scope/edit":            c.editScope,
		"GET connectors":             c.connectors,
		"GET connector/edit":         c.editConnector,
		"POST connector/edit":        c.editConnector,
		"GET members":                c.members,
		"GET member/edit":            c.editMember,
		"POST member/edit":           c.editMember,
		"GET devices":                c.devices,
		"GET device":                 c.device,
		"GET device/invite":          c.invite,
		"POST device/invite":         c.invite,
		"GET device/{change}":        c.confirmDeviceChange,
		"POST device/{change}":       c.changeDevice,
		"GET delete":                 c.confirmDelete,
		"POST delete":                c.delete,
	}, true)
	mux.HandleFunc("GET "+Root+"static/{file}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=300")
		http.ServeFileFS(w, r, assets, "static/"+r.PathValue("file"))
	})

	sameOrigin := http.NewCrossOriginProtection()
	if public, err := url.Parse(c.URL); err == nil {
		_ = sameOrigin.AddTrustedOrigin(public.Scheme + "://" + public.Host) // for a proxy that changes Host
	}
	protected := sameOrigin.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		telemetry.Serve(mux, "", w, r)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy":      contentPolicy,
			"X-Content-Type-Options":       "nosniff",
			"Referrer-Policy":              "same-origin",
			"Cross-Origin-Resource-Policy": "same-origin",
			"Cross-Origin-Opener-Policy":   "same-origin",
			"Cache-Control":                "no-store",
		} {
			w.Header().Set(name, value)
		}
		protected.ServeHTTP(w, r)
	})
}

func errNoPage() error {
	return fault.WithHint(fault.New(client.CodeNotFound, "there is no such page"), "Go back to the overview.")
}

// visit is one request for a page. Templates use its exported parts.
type visit struct {
	console *Console
	w       http.ResponseWriter
	r       *http.Request
	// Who is the zero principal until they have signed in.
	Who    guard.Principal
	secret string
	// Problem is why the form that is shown was not taken.
	Problem *client.Problem
}

func (v *visit) ctx() context.Context { return v.r.Context() }

func (v *visit) posted() bool { return v.r.Method == http.MethodPost }

// Query returns a parameter of the URL.
func (v *visit) Query(name string) string { return strings.TrimSpace(v.r.URL.Query().Get(name)) }

// field returns the value of a field of the posted form.
func (v *visit) field(name string) string {
	return strings.TrimSpace(strings.ReplaceAll(v.r.PostForm.Get(name), "\r\n", "\n"))
}

// FormKey returns the token against cross-site requests. Each form holds it, and no other site can read it.
func (v *visit) FormKey() string { return guard.Digest("form " + v.secret) }

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.r, to, http.StatusSeeOther)
	return nil
}

func (c *Console) wrap(serve func(*visit) error, signedIn bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{console: c, w: w, r: r}
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(30 * time.Second))
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		err := r.ParseForm()
		_ = control.SetReadDeadline(time.Time{})
		if err != nil {
			err = fault.Invalid("the form is malformed, or larger than 1 MiB")
		} else if signedIn {
			err = c.admit(v)
		}
		if err == nil {
			err = serve(v)
		}
		switch {
		case err == nil:
		case client.CodeOf(err) == client.CodeUnauthenticated && signedIn && v.posted():
			_ = v.redirect(link("sign-in"))
		case client.CodeOf(err) == client.CodeUnauthenticated && signedIn:
			_ = v.redirect(link("sign-in", "next", strings.TrimPrefix(r.URL.RequestURI(), Root)))
		default:
			v.fail(err)
			_ = show(v, "problem", v.Problem.Title, struct{}{})
		}
	})
}

func (c *Console) admit(v *visit) (err error) {
	v.secret = c.cookie(v, signInCookie)
	v.Who, err = c.Guard.SignedIn(v.ctx(), v.secret)
	if err != nil {
		return err
	}
	if v.posted() && subtle.ConstantTimeCompare([]byte(v.field("formKey")), []byte(v.FormKey())) != 1 {
		return fault.WithHint(fault.New(client.CodeForbidden, "the form is not from this sign-in"), "Load the page again.")
	}
	return nil
}

// fail puts an error's problem on the page that is about to be shown, and logs an unexpected error.
func (v *visit) fail(err error) {
	v.Problem = telemetry.Problem(v.ctx(), v.console.Logger, err)
	if strings.Contains(v.Problem.Hint, "/openapi.json") {
		v.Problem.Hint = "Correct it, and try again."
	}
}
