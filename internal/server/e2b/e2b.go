// Package e2b is the front door for E2B's SDK. What the SDK calls a sandbox is a session, what it calls a snapshot
// is a template, and what it calls a template is a profile or a template. The package only translates, so policy and audit are in the services.
//
// The SDK makes two kinds of call. Those about sandboxes carry an API key, which is one of Remit's tokens.
// Those into a sandbox name it in a header, and carry an access token that is good for that one only.
package e2b

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/transport/httplimit"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

const (
	// envdVersion switches on the SDK's features up to files' metadata, and entries in a watch.
	envdVersion = "0.6.4"
	maxMessage  = 8 << 20
)

// SandboxHeader names the session of a call into a sandbox.
const SandboxHeader = "E2b-Sandbox-Id"

const accessTokenHeader = "X-Access-Token"

// Config is what a [Door] works with.
type Config struct {
	Guard    *guard.Guard
	Sessions *session.Service
	Execs    *exec.Service
	Files    *files.Service
	Links    *links.Service
	Keys     *Keys
	// Scheme is that of the broker's public URL.
	Scheme string
	// Draining ends when the broker begins to stop.
	Draining context.Context //nolint:containedctx // It is the broker's life.
	Logger   *slog.Logger
}

// Door serves the requests that [Claims] picks.
type Door struct {
	cfg          Config
	outer, inner *http.ServeMux
	cursors      *lru.Cache[process, *outputCursor]
	watchers     watchers
	// builds holds the latest, by id.
	builds *lru.Cache[string, *build]
}

// New returns a door with all its routes.
func New(cfg Config) *Door {
	d := &Door{cfg: cfg, outer: http.NewServeMux(), inner: http.NewServeMux()}
	d.cursors, _ = lru.New[process, *outputCursor](16_384)
	d.builds, _ = lru.New[string, *build](64)
	d.sandboxRoutes()
	d.lifecycleRoutes()
	d.snapshotRoutes()
	d.buildRoutes()
	d.watchRoutes()
	d.processRoutes()
	d.folderRoutes()
	d.handle(d.inner, "GET /files", d.download)
	d.handle(d.inner, "POST /files", d.upload)
	d.handle(d.inner, "GET /health", func(c call) error { return c.answer(http.StatusNoContent, nil) })
	for _, mux := range []*http.ServeMux{d.outer, d.inner} {
		d.handle(mux, "/", func(c call) error { return errLacking(c.r) })
	}
	return d
}

// Claims reports whether a request is one of the SDK's.
func Claims(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return r.Header.Get(SandboxHeader) != "" || first != "metrics" && first != "v1" && r.Header.Get("X-Api-Key") != "" ||
		slices.Contains([]string{"sandboxes", "v2", "v3", "templates", "snapshots", "files"}, first)
}

// call is a request from a known caller. in and user are set for one into a sandbox.
type call struct {
	who  guard.Principal
	in   session.Ref
	user string
	w    *httplimit.Response
	r    *http.Request
}

type callKey struct{}

// callOf returns the call, which rides in a context to get past the mux and Connect. The zero one reaches nothing.
func callOf(ctx context.Context) call {
	c, _ := ctx.Value(callKey{}).(call)
	return c
}

func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	stallLimit := httplimit.SenderStall
	if strings.HasSuffix(r.URL.Path, "/StreamInput") {
		stallLimit = httplimit.ReaderStall
	}
	body := httplimit.NewBody(w, r, stallLimit)
	c := call{w: &httplimit.Response{ResponseWriter: w}}
	mux := d.outer
	defer body.Interrupt()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	var err error
	switch id := r.Header.Get(SandboxHeader); {
	case id != "":
		mux = d.inner
		err = d.admit(r, id, &c)
	case r.URL.Path == "/files":
		err = fault.WithHint(fault.New(client.CodeUnauthenticated, "the URL has no signature"), "Use downloadUrl or uploadUrl.")
	default:
		c.who, err = d.cfg.Guard.Authenticate(r.Context(), tokenOf(r))
	}
	if stops := r.Method == http.MethodDelete || strings.HasSuffix(r.URL.Path, "/SendSignal"); err == nil && !stops {
		err = d.cfg.Guard.Throttle(r.Context(), c.who)
	}
	if err != nil {
		d.fail(c.w, r, err)
		return
	}
	r = r.WithContext(context.WithValue(r.Context(), callKey{}, c))
	httplimit.ForOrg(r.Context(), c.who.Party())
	r.Body = body
	if isRPC(r) && stallLimit == httplimit.SenderStall {
		r.Body = httplimit.LimitLargeBody(r.Context(), body)
	}
	if err := awaitRoom(r); err != nil {
		d.fail(c.w, r, err)
		return
	}
	telemetry.Serve(mux, c.who.String(), c.w, r)
}

// awaitRoom holds up a request whose answer can be large, until the broker has the memory for it.
func awaitRoom(r *http.Request) (err error) {
	switch {
	case r.URL.Path == "/files" && r.Method == http.MethodGet:
		err = httplimit.AwaitStreamRoom(r.Context(), httplimit.LinkWindow)
	case strings.HasSuffix(r.URL.Path, "/ListDir"):
		_, err = httplimit.AwaitAnswerSlot(r.Context())
	}
	return err
}

// tokenOf takes a token as it is, or as e2b_ and hex, which is all that older SDKs send.
func tokenOf(r *http.Request) string {
	key := strings.TrimSpace(cmp.Or(r.Header.Get("X-Api-Key"), guard.Bearer(r.Header.Get("Authorization"))))
	if token, err := hex.DecodeString(strings.TrimPrefix(key, "e2b_")); err == nil {
		return string(token)
	}
	return key
}

// admit fills in a call into a sandbox.
func (d *Door) admit(r *http.Request, id string, c *call) error {
	ctx := r.Context()
	tokenID, err := d.cfg.Keys.check(r.Header.Get(accessTokenHeader), id)
	if err != nil {
		return err
	}
	c.who, err = d.cfg.Guard.ByToken(ctx, tokenID)
	if err != nil {
		return err
	}
	c.in, err = d.cfg.Sessions.Find(ctx, c.who, id)
	if client.CodeOf(err) == client.CodeNotFound || err == nil && !c.in.Live() {
		return fault.New(client.CodeSessionEnded, "session %s has ended", id)
	}
	if err != nil {
		return err
	}
	if port := r.Header.Get("E2b-Sandbox-Port"); port != "" && port != envdPort {
		return errOtherPort(port)
	}
	user, _, _ := r.BasicAuth()
	c.user = cmp.Or(user, r.URL.Query().Get("username"), c.in.SDK().Launch.User, usualUser)
	if err := checkUser(c.in, c.user); err != nil {
		return err
	}
	if r.URL.Query().Has(signatureParameter) {
		file := c.at(r.URL.Query().Get("path"))
		if err := d.cfg.Links.AdmitSigned(ctx, c.who, c.in, file.Path, r.Method == http.MethodPost); err != nil {
			return err
		}
	}
	return checkNotPaused(r, c.in)
}

// checkNotPaused refuses a call into a sandbox that its owner has had paused, unless they have asked for that to resume it.
func checkNotPaused(r *http.Request, in session.Ref) error {
	timing, err := in.Timing(r.Context())
	isMeant := timing.PauseReason == client.EndRequested || timing.PauseReason == client.EndTimeout
	mayResume := in.SDK().AutoResume && r.URL.Path != "/health"
	if isMeant && !mayResume {
		return fault.WithHint(fault.New(client.CodeSessionPaused, "session %s is paused", in.ID), "Connect to it, which resumes it.")
	}
	return err
}

func (d *Door) handle(mux *http.ServeMux, pattern string, serve func(call) error) {
	mux.HandleFunc(pattern, func(_ http.ResponseWriter, r *http.Request) {
		c := callOf(r.Context())
		c.r = r
		if err := serve(c); err != nil && c.w.Begun {
			panic(http.ErrAbortHandler) // so that nobody takes a part for the whole
		} else if err != nil {
			d.fail(c.w, r, err)
		}
	})
}

func (c call) answer(status int, body any) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	if body == nil {
		return nil
	}
	return json.NewEncoder(c.w).Encode(body)
}

// sdkMessage returns a problem as one line, which is all that the SDK shows. The SDK recognises a sandbox's end by the
// words "was not found".
func sdkMessage(p *client.Problem) string {
	text := strings.TrimSpace(fmt.Sprintf("%s [%s]. %s", p.Detail, p.Code, p.Hint))
	if notRunning(p) {
		return "the sandbox was not found: " + text
	}
	if p.DecisionID != "" {
		return text + " Decision: " + p.DecisionID
	}
	return text
}

func notRunning(p *client.Problem) bool { return gone(p) || p.Code == client.CodeSessionPaused }

func gone(p *client.Problem) bool {
	return p.Code == client.CodeSessionEnded || p.Code == client.CodeSandboxInterrupted || p.Code == client.EndRestored ||
		fault.EndsSession(p.Code)
}

func (d *Door) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := telemetry.Problem(r.Context(), d.cfg.Logger, err)
	fault.SetRetryAfter(w.Header(), p)
	if isRPC(r) {
		_ = rpcErrors.Write(w, r, rpcError(p))
		return
	}
	switch isInner := r.Header.Get(SandboxHeader) != ""; {
	case isInner && notRunning(p):
		p.Status = http.StatusBadGateway
	case gone(p):
		p.Status = http.StatusNotFound
	}
	w.Header().Set("Should-Retry", strconv.FormatBool(p.Retryable))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(failureOf(p))
}

// failure is an error as the SDK reads it.
type failure struct {
	Status  int         `json:"code"`
	Code    client.Code `json:"error_code,omitempty"`
	Message string      `json:"message"`
}

func failureOf(p *client.Problem) *failure { return &failure{p.Status, p.Code, sdkMessage(p)} }
