// Package e2b is the front door for E2B's SDK. What the SDK calls a sandbox is a session, and a template is
// a profile. The package only translates, so policy and audit are in the services.
//
// The SDK makes two kinds of call. Those about sandboxes carry an API key, which is one of Remit's tokens.
// Those into a sandbox name it in a header, and carry an access token that is good for that one only.
package e2b

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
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
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/transport/httplimit"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

const (
	// envdVersion switches on the SDK's features up to streamed uploads. It refuses later ones by itself.
	envdVersion = "0.5.7"
	maxMessage  = 8 << 20
)

// SandboxHeader names the session of a call into a sandbox.
const SandboxHeader = "E2b-Sandbox-Id"

// Config is what a [Door] works with.
type Config struct {
	Guard    *guard.Guard
	Sessions *session.Service
	Execs    *exec.Service
	Files    *files.Service
	// Key signs access tokens.
	Key []byte
	// Draining ends when the broker begins to stop.
	Draining context.Context //nolint:containedctx // It is the broker's life.
	Logger   *slog.Logger
}

// Door serves the requests that [Claims] picks.
type Door struct {
	cfg          Config
	outer, inner *http.ServeMux
	cursors      *lru.Cache[process, *outputCursor]
}

// New returns a door with all its routes.
func New(cfg Config) *Door {
	d := &Door{cfg: cfg, outer: http.NewServeMux(), inner: http.NewServeMux()}
	d.cursors, _ = lru.New[process, *outputCursor](16_384)
	d.sandboxRoutes()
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

// missingFeatures says what Remit does in place of a part of E2B, by a word in its path.
var missingFeatures = []struct{ pathWord, feature, hint string }{
	{"pause", "pause a sandbox through this API", "`remit session pause` does, with the sandbox's id."},
	{"resume", "resume a sandbox through this API", "Any command or file call wakes one that is paused."},
	{"fork", "fork a sandbox through this API", "`remit session fork` does, with the sandbox's id."},
	{"snapshots", "keep snapshots of sandboxes", "`remit undo` takes back a turn's changes to files."},
	{"templates", "build templates", "A template is a profile, whose image is any OCI image."},
	{"default-templates", "list templates", "`remit get profiles` lists them."},
	{"network", "change a running sandbox's network", "Give the network options when you create it."},
	{"metrics", "measure single sandboxes", "The broker has Prometheus metrics."},
	{"logs", "keep a sandbox's system log", "`remit audit list --session ID` shows what it did."},
	{"volumes", "have volumes", "The service administrator can give a profile mounts."},
	{"secrets", "put secrets into sandboxes", "Use a connector, whose secret stays in the broker."},
	{"teams", "have teams", "A token belongs to an org."},
	{"files", "serve signed URLs, or compose files", "Use files.read and files.write."},
}

func errLacking(r *http.Request) error {
	for _, missing := range missingFeatures {
		if slices.Contains(strings.Split(r.URL.Path, "/"), missing.pathWord) {
			return unsupported(missing.feature, missing.hint)
		}
	}
	return fault.New(client.CodeNotSupported, "Remit does not have E2B's %s %.100s", r.Method, r.URL.Path)
}

func unsupported(what, instead string) error {
	return fault.WithHint(fault.New(client.CodeNotSupported, "Remit does not %s", what), instead)
}

// Claims reports whether a request is one of the SDK's.
func Claims(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return r.Header.Get(SandboxHeader) != "" || first != "metrics" && first != "v1" && r.Header.Get("X-Api-Key") != "" ||
		slices.Contains([]string{"sandboxes", "v2", "v3", "templates", "files"}, first)
}

// call is a request from a known caller. in is set for one into a sandbox.
type call struct {
	who guard.Principal
	in  session.Ref
	w   *httplimit.Response
	r   *http.Request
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
		err = errLacking(r)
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
	r.Body = body
	telemetry.Serve(mux, c.who.String(), c.w, r)
}

// tokenOf takes a token as it is, or as e2b_ and hex, which is all that older SDKs send.
func tokenOf(r *http.Request) string {
	key := strings.TrimSpace(cmp.Or(r.Header.Get("X-Api-Key"), guard.Bearer(r.Header.Get("Authorization"))))
	if token, err := hex.DecodeString(strings.TrimPrefix(key, "e2b_")); err == nil {
		return string(token)
	}
	return key
}

// accessToken stands for a token in one session. It needs no store, and dies with that token.
func (d *Door) accessToken(tokenID, sessionID string) string {
	mac := hmac.New(sha256.New, d.cfg.Key)
	fmt.Fprintf(mac, "%q %q", tokenID, sessionID)
	return fmt.Sprintf("%s.%x", tokenID, mac.Sum(nil))
}

func (d *Door) admit(r *http.Request, id string, c *call) (err error) {
	given := r.Header.Get("X-Access-Token")
	tokenID, _, _ := strings.Cut(given, ".")
	if !hmac.Equal([]byte(given), []byte(d.accessToken(tokenID, id))) {
		return fault.WithHint(fault.New(client.CodeUnauthenticated, "the access token is not this sandbox's"),
			"Connect to the sandbox again.")
	}
	c.who, err = d.cfg.Guard.ByToken(r.Context(), tokenID)
	if err != nil {
		return err
	}
	c.in, err = d.cfg.Sessions.Find(r.Context(), c.who, id)
	if client.CodeOf(err) == client.CodeNotFound || err == nil && !c.in.Live() {
		return fault.New(client.CodeSessionEnded, "session %s has ended", id)
	}
	if err != nil {
		return err
	}
	user, _, _ := r.BasicAuth()
	user = cmp.Or(user, r.URL.Query().Get("username"), "user")
	if user != "user" && user != layout.User {
		return unsupported(fmt.Sprintf("work as the user %.40q", user),
			"Leave the user out. Put what needs root into the profile's image.")
	}
	if port := r.Header.Get("E2b-Sandbox-Port"); port != "" && port != "49983" {
		return unsupported("serve a sandbox's ports by host name", "Use `remit port-forward`.")
	}
	return nil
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
	if gone(p) {
		return "the sandbox was not found: " + text
	}
	if p.DecisionID != "" {
		return text + " Decision: " + p.DecisionID
	}
	return text
}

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
	if gone(p) && r.Header.Get(SandboxHeader) == "" {
		p.Status = http.StatusNotFound
	} else if gone(p) {
		p.Status = http.StatusBadGateway
	}
	w.Header().Set("Should-Retry", strconv.FormatBool(p.Retryable))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(struct {
		Status  int         `json:"code"`
		Code    client.Code `json:"error_code"`
		Message string      `json:"message"`
	}{p.Status, p.Code, sdkMessage(p)})
}
