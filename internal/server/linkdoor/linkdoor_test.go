//go:build linux || darwin

package linkdoor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// site is what runs in the session.
func site() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s%s [%s] [%s] [%s]", r.Method, r.Host, r.URL, r.Header.Get("Origin"), r.Header.Get("Cookie"), body)
	})
	mux.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Set-Cookie", "user=one; domain=links.example; Path=/")
		w.Header().Add("Set-Cookie", "remit-link=forged")
		http.Redirect(w, r, "http://localhost:3000/home", http.StatusFound)
	})
	mux.HandleFunc("/hints", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Referrer-Policy", "unsafe-url")
		w.Header().Set("Cache-Control", "max-age=60")
		w.WriteHeader(http.StatusEarlyHints)
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	return mux
}

type fixture struct {
	*inprocess.Broker
	t *testing.T
}

func serve(t *testing.T) fixture {
	s := inprocess.Serve(t, func(cfg *broker.Config) {
		cfg.API.PublicURL = inprocess.URL
		cfg.Links.Domain = "links.example"
	})
	s.Engine.Install("site", inprocess.WebServer(site()))
	s.Declare(drive.Acme)
	return fixture{s, t}
}

func (f fixture) link(ses drive.Session, req client.LinkRequest) *client.Link {
	f.t.Helper()
	return expect.Got(ses.Client.CreateLink(f.t.Context(), ses.ID, req))(f.t)
}

// browser keeps cookies and follows redirects. Every host name leads to the broker.
type browser struct {
	t    *testing.T
	http *http.Client
}

func (f fixture) browser() browser {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return f.Callers.DialContext(ctx, network, inprocess.APIAddress)
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return browser{f.t, &http.Client{Transport: transport, Jar: expect.Got(cookiejar.New(nil))(f.t)}}
}

// response is what a browser has got. Its body is closed when the test ends.
type response struct{ *http.Response }

func (b browser) open(method, address, body string, headers ...string) response {
	b.t.Helper()
	req := expect.Got(http.NewRequestWithContext(b.t.Context(), method, address, strings.NewReader(body)))(b.t)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := b.http.Do(req)
	expect.OK(b.t, err)
	b.t.Cleanup(func() { _ = resp.Body.Close() })
	return response{resp}
}

func (b browser) get(address string, headers ...string) string {
	b.t.Helper()
	return drive.Text(b.t, b.open(http.MethodGet, address, "", headers...).Body)
}

// signInAt follows a link to the console, signs in there with a token, and returns the page that it ends on.
func (b browser) signInAt(address, token string) string {
	b.t.Helper()
	form := b.open(http.MethodGet, address, "", "Accept", "text/html").Request.URL.String()
	typed := url.Values{"token": {token}}.Encode()
	page := drive.Text(b.t, b.open(http.MethodPost, form, typed, "Content-Type", "application/x-www-form-urlencoded").Body)
	if entrance := regexp.MustCompile(`href="([^"]*ticket=[^"]*)"`).FindStringSubmatch(page); entrance != nil {
		return b.get(html.UnescapeString(entrance[1]))
	}
	return page
}

func TestALinkLeadsToItsPortAndNowhereElse(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		f := serve(t)
		ses := drive.Open(t, f.Client, "acme/eng")
		ses.Start("site 3000")
		link := f.link(ses, client.LinkRequest{Port: 3000})
		other := f.link(ses, client.LinkRequest{Port: 3000})
		b := f.browser()
		posted := b.open(http.MethodPost, link.URL+"a%2Fb?c=d;e", "text", "Origin", strings.TrimSuffix(link.URL, "/"))
		expect.Equal(t, "a request", drive.Text(t, posted.Body), "POST localhost:3000/a%2Fb?c=d;e [http://localhost:3000] [] [text]")
		for _, path := range []string{"console/", "v1/sessions", "sandboxes", "v1/sessions/ses_other"} {
			expect.Contains(t, b.get(link.URL+path), "GET localhost:3000/"+path)
		}
		expect.Equal(t, "after a login", b.get(link.URL+"login"), "GET localhost:3000/home [] [user=one] []")
		expect.Equal(t, "at another link", b.get(other.URL), "GET localhost:3000/ [] [] []")
		hinted := b.open(http.MethodGet, link.URL+"hints", "").Header
		expect.Equal(t, "headers", fmt.Sprint(hinted["Referrer-Policy"], hinted["Cache-Control"]), "[same-origin] [private, max-age=60]")
		for _, origin := range []string{strings.TrimSuffix(other.URL, "/"), "null"} {
			expect.Contains(t, b.get(link.URL, "Origin", origin), "[forbidden]")
		}
		expect.Contains(t, b.get(f.link(ses, client.LinkRequest{Port: 9}).URL), "[port_closed]")
		if secret := link.URL[len("http://")+25:][:26]; strings.Contains(f.Export()+f.Log(), secret) {
			t.Error("the link's secret is in the audit log, or in the broker's own")
		}
	})
}

func TestALinkThatIsOverIsRefusedAndCut(t *testing.T) {
	for name, end := range map[string]func(fixture, *client.Link){
		"expired": func(fixture, *client.Link) { time.Sleep(time.Minute) },
		"revoked": func(f fixture, link *client.Link) { expect.Got(f.RevokeLink(f.t.Context(), link.ID))(f.t) },
		"its maker's token revoked": func(f fixture, link *client.Link) {
			expect.OK(f.t, f.RevokeToken(f.t.Context(), strings.TrimPrefix(link.CreatedBy, "platform:")))
		},
		"its session ended": func(f fixture, link *client.Link) { expect.Got(f.EndSession(f.t.Context(), link.SessionID))(f.t) },
		"refused by a new rule": func(f fixture, _ *client.Link) {
			f.Policy("access", `deny contains {"code": "no_links", "message": "no links"} if input.action == "link.visit"`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inprocess.Bubble(t, func(t *testing.T) {
				f := serve(t)
				ses := drive.Open(t, f.Caller("acme", ""), "acme/eng")
				ses.Start("site 3000")
				link := f.link(ses, client.LinkRequest{Port: 3000, ExpiresIn: client.Duration(time.Minute)})
				events := f.browser().open(http.MethodGet, link.URL+"events", "").Body
				expect.Equal(t, "the first event", drive.Text(t, io.LimitReader(events, 11)), "data: first")
				end(f, link)
				ended := time.Now()
				if _, err := io.ReadAll(events); err == nil || time.Since(ended) > time.Second {
					t.Errorf("the stream ended after %s, with %v", time.Since(ended), err)
				}
				expect.Contains(t, f.browser().get(link.URL), "Remit: ")
			})
		})
	}
}

func TestARequestThatWaitedItsTurnIsRefusedOnceTheLinkIsRevoked(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		f := serve(t)
		ses := drive.Open(t, f.Client, "acme/eng")
		ses.Start("site 3000")
		link := f.link(ses, client.LinkRequest{Port: 3000})
		for range 48 {
			f.browser().open(http.MethodGet, link.URL+"events", "")
		}
		time.AfterFunc(time.Second, func() { _, _ = f.RevokeLink(t.Context(), link.ID) }) // the answer shows whether it did
		expect.Contains(t, f.browser().get(link.URL), "[link_not_valid]")
	})
}

func TestAnAlteredLinkIsRefused(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		f := serve(t)
		ses := drive.Open(t, f.Client, "acme/eng")
		ses.Put("report one.txt", "findings")
		link := f.link(ses, client.LinkRequest{Path: "report one.txt"})
		b := f.browser()
		expect.Equal(t, "the file", b.get(link.URL), "findings")
		for i := len("http://"); link.URL[i] != '.'; i++ {
			expect.Contains(t, b.get(link.URL[:i]+"9"+link.URL[i:]), "[link_not_valid]")
		}
		expect.Contains(t, b.get(link.URL+"/../other"), "[not_found]")
		ses.Sh("rm *.txt")
		expect.Contains(t, b.get(link.URL), "[file_not_found]")
		for _, bad := range []client.LinkRequest{{}, {Port: 80, Path: "a"}, {Path: "."}, {Port: 80, ExpiresIn: 1 << 62}} {
			expect.Refused(t, expect.Failure(f.CreateLink(t.Context(), ses.ID, bad)), client.CodeInvalidRequest)
		}
	})
}

func TestAVisitWakesThePausedSession(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		f := serve(t)
		f.Profile(`persistent: true, timeouts: {idle: 1m}, onStart: ["(sleep 3; site 3000) >/dev/null 2>&1 &"]`)
		ses := drive.Open(t, f.Client, "default")
		link := f.link(ses, client.LinkRequest{Port: 3000})
		ses.Await(client.SessionPaused)
		expect.Contains(t, f.browser().get(link.URL), "GET localhost:3000/")
	})
}

func TestALinkCanDemandASignedInMember(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		f := serve(t)
		f.Declare("{kind: Org, name: other}", "{kind: Member, name: member-9, scope: other, role: owner}")
		ses := drive.Open(t, f.Client, "acme/eng")
		ses.Start("site 3000")
		asked := f.link(ses, client.LinkRequest{Port: 3000, SignIn: true})
		open := f.link(ses, client.LinkRequest{Port: 3000})
		expect.Contains(t, f.browser().get(asked.URL), "[sign_in_required]")
		expect.Contains(t, f.browser().signInAt(asked.URL, f.Token("other", "member-9")), "another org")
		member := f.browser()
		expect.Equal(t, "a member's page", member.signInAt(asked.URL+"page?a=b", f.Token("acme", "member-3")), "GET localhost:3000/page?a=b [] [] []")
		expect.Contains(t, member.get(asked.URL+"worker.js", "Service-Worker", "script"), "[forbidden]")

		f.Policy("access", `deny contains {"code": "sign_in_required", "message": "sign in"} if input.principal.kind == "visitor"`)
		pass := member.http.Jar.Cookies(expect.Got(url.Parse(asked.URL))(t))[0]
		expect.Contains(t, f.browser().get(open.URL, "Cookie", pass.String()), "[sign_in_required]")
		listed := expect.Got(f.Links(t.Context(), client.LinkQuery{SessionID: ses.ID}))(t).Links
		expect.Equal(t, "the list", fmt.Sprint(len(listed), listed[0].SignIn, listed[1].SignIn), "2 true true")
	})
}

func TestNobodyListsTheLinksOfAnothersDirectChat(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		f := serve(t)
		ses := drive.Open(t, f.Caller("acme", "member-3"), "acme/@member-3")
		ses.Put("notes", "private")
		link := f.link(ses, client.LinkRequest{Path: "notes", SignIn: true})
		owner := f.Caller("acme", "member-1")
		expect.Equal(t, "what the Owner lists", len(expect.Got(owner.Links(t.Context(), client.LinkQuery{}))(t).Links), 0)
		expect.Contains(t, f.browser().signInAt(link.URL, f.Token("acme", "member-1")), "only for member-3")
		expect.Refused(t, expect.Failure(f.Caller("default", "").RevokeLink(t.Context(), link.ID)), client.CodeNotFound)
		expect.Got(owner.RevokeLink(t.Context(), link.ID))(t)
	})
}

// On HTTPS a port's host name must fit a wildcard certificate, so it has no label for a secret, and is not enough.
func TestOnHTTPSAPortOfE2BsSDKIsOneLabelBeneathTheDomain(t *testing.T) {
	s := inprocess.Serve(t, func(cfg *broker.Config) {
		cfg.API.PublicURL = "https://remit.example"
		cfg.Links.Domain = "links.example"
	})
	s.Engine.Install("site", inprocess.WebServer(site()))
	s.Declare(drive.Acme)
	b := fixture{s, t}.browser()
	created := expect.Got(http.NewRequestWithContext(t.Context(), http.MethodPost, inprocess.URL+"/sandboxes", nil))(t)
	created.Header.Set("X-Api-Key", s.Token("acme", ""))
	resp, err := b.http.Do(created)
	expect.OK(t, err)
	defer resp.Body.Close()
	var box struct{ SandboxID, Domain, TrafficAccessToken string }
	expect.OK(t, json.NewDecoder(resp.Body).Decode(&box))
	expect.Equal(t, "the domain", box.Domain, "links.example")
	drive.Session{T: t, Client: s.Client, ID: box.SandboxID}.Started(client.ExecRequest{Command: "site 3000", Cwd: "/workspace"})
	page := "http://3000-" + box.SandboxID + ".links.example/page"
	expect.Contains(t, b.get(page), "sign_in_required")
	expect.Contains(t, b.get(page, "E2b-Traffic-Access-Token", box.TrafficAccessToken), "GET localhost:3000/page")
	other := drive.Open(t, s.Client, "acme")
	expect.Contains(t, b.get("http://3000-"+other.ID+".links.example/"), "link_not_valid")
}

func TestLinksAreOffBeyondLoopbackWithoutADomain(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.API.PublicURL = "https://remit.example" })
		ses := drive.Open(t, s.Client, "default")
		expect.Refused(t, expect.Failure(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Port: 80})), client.CodeNotSupported)
	})
}
