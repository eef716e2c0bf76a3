// Package linkdoor is the front door for browsers that follow a link. It serves every path of a link's origin, so no page
// from a session ever shares one with the console, the API or another link.
package linkdoor

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/transport/httplimit"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

// Door serves the requests whose Host is a link's.
type Door struct {
	Links *links.Service
	// SignInPage returns the address of the console's page that lets a browser into a link.
	SignInPage func(label, next string) string
	Logger     *slog.Logger
}

// tokenHeader is where a program shows the token of a link to any port, as it would to E2B.
const tokenHeader = "E2b-Traffic-Access-Token"

// protect sets the headers that every answer at a link's origin has.
func protect(header http.Header) {
	header.Set("Referrer-Policy", "same-origin") // the host name is the secret
	header.Set("Origin-Agent-Cluster", "?1")     // or two links could meet by setting document.domain
	header.Set("X-Robots-Tag", "noindex")
}

func (d Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	label := d.Links.LabelIn(r.Host)
	err := d.serve(w, r, label)
	switch {
	case err == nil:
	case client.CodeOf(err) == client.CodeSignInRequired && isNavigation(r):
		protect(w.Header())
		http.Redirect(w, r, d.SignInPage(label, r.URL.RequestURI()), http.StatusSeeOther)
	default:
		d.refuse(w, r, err)
	}
}

func isNavigation(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

// serve has written nothing if it fails.
func (d Door) serve(w http.ResponseWriter, r *http.Request, label string) error {
	link, err := d.Links.Find(r.Context(), label)
	if err != nil {
		return err
	}
	// Links are of one site, so a browser sends one's cookies with another's requests. Each request whose answer a page
	// could read says which origin it is from.
	if origin := r.Header.Get("Origin"); origin != "" && origin != originText(link.Origin) {
		problem := fault.New(client.CodeForbidden, "a page of another origin cannot call this link")
		return fault.WithHint(problem, "Serve the page and what it calls from one port, as a dev server's proxy does.")
	}
	if r.URL.Path == links.EntrancePath {
		return enter(w, r, link)
	}
	link.ShowToken(r.Header.Get(tokenHeader))
	r.Header.Del(tokenHeader)
	ctx, visit, err := link.Admit(r.Context(), passIn(r, link))
	if err != nil {
		return err
	}
	defer visit.End()
	if visit.SignedIn && r.Header.Get("Service-Worker") != "" { // it would see the visitor's next ticket
		return fault.New(client.CodeForbidden, "a page cannot install a service worker for a visitor who is signed in")
	}
	httplimit.ForOrg(ctx, link.Org()+" (links)") // so that visitors cannot take the room of the org's own callers
	if err := httplimit.AwaitStreamRoom(ctx, httplimit.LinkWindow); err != nil {
		return err
	}
	answer := &httplimit.Response{ResponseWriter: w}
	if link.Port() == 0 {
		err = serveFile(answer, r.WithContext(ctx), link, visit)
	} else {
		err = d.servePort(answer, r.WithContext(ctx), link, visit)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// originText returns an origin as a browser writes it, which is without its scheme's usual port.
func originText(origin *url.URL) string {
	usual := map[string]string{"http": ":80", "https": ":443"}[origin.Scheme]
	return strings.TrimSuffix(origin.String(), usual)
}

func (d Door) refuse(w http.ResponseWriter, r *http.Request, err error) {
	problem := telemetry.Problem(r.Context(), d.Logger, err)
	protect(w.Header())
	w.Header().Set("Remit-Code", string(problem.Code))
	w.Header().Set("Cache-Control", "no-store")
	fault.SetRetryAfter(w.Header(), problem)
	http.Error(w, fmt.Sprintf("Remit: %s [%s]\n%s", problem.Detail, problem.Code, problem.Hint), problem.Status)
}
