// Package console is the front door for people: pages that the broker renders itself. Like the API it
// only translates, so policy and audit are in the services.
//
// A route is a page or a change (routes.go). A page is a GET, which changes nothing. A change is a POST, which is carried out
// once and then redirects to a page that says what came of it (change.go).
package console

import (
	"embed"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/remit-exec/remit/internal/decide/approval"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/service/admin"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/service/workbench"
	"github.com/remit-exec/remit/internal/state/receipt"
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
	// Receipts keeps what came of each form.
	Receipts receipt.Shelf
	// URL is where people reach the broker.
	URL string
	// Provider is nil unless people can sign in through one.
	Provider *Provider
	Logger   *slog.Logger
}

// Handler serves all beneath [Root].
func (c *Console) Handler() http.Handler {
	mux := http.NewServeMux()
	for route, serve := range c.openRoutes() {
		method, path, _ := strings.Cut(route, " ")
		mux.Handle(method+" "+Root+path, c.visited(serve))
	}
	for path, page := range c.pages() {
		mux.Handle("GET "+Root+path, c.visited(c.asPage(page)))
	}
	for path, change := range c.changes() {
		mux.Handle("POST "+Root+path, c.visited(c.asChange(change)))
	}
	mux.Handle(Root, c.visited(c.asPage(func(*visit) error { return errNoPage() })))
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
