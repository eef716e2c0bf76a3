// Package api is the HTTP front door. It only translates: policy and audit are in the services.
package api

import (
	"context"
	"log/slog"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/approval"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/service/admin"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/service/workbench"
	"github.com/remit-exec/remit/internal/target/device"
	"github.com/remit-exec/remit/internal/transport/httplimit"
	"github.com/remit-exec/remit/internal/transport/telemetry"
	"github.com/remit-exec/remit/policies"
)

// maxBody bounds every request but uploads and stdin, which are streamed.
const maxBody = 4 << 20

// Services are what the routes call.
type Services struct {
	Guard     *guard.Guard
	Catalog   *catalog.Catalog
	Sessions  *session.Service
	Execs     *exec.Service
	Files     *files.Service
	Links     *links.Service
	Review    *review.Service
	Approvals *approval.Service
	Admin     *admin.Service
	Workbench *workbench.Service
	Devices   *device.Server
	Metrics   http.Handler
	// Ready returns why the broker cannot take new work, if it cannot.
	Ready func(context.Context) error
	// Draining ends when the broker begins to stop.
	Draining context.Context //nolint:containedctx // It is the broker's life.
	Logger   *slog.Logger
}

// router is one set of routes.
type router struct {
	Services
	mux *http.ServeMux
	api huma.API
}

// strictCasing keeps {"side": "exec", "Side": "other"} from being validated by one key and read by
// the other. huma has only a global for it.
var strictCasing = sync.OnceFunc(func() { huma.ValidateStrictCasing = true })

func newRouter(services Services, publicURL string) *router {
	strictCasing()
	config := huma.DefaultConfig("Remit", version.String())
	config.Info.Description = "Runs an AI agent's commands where policy says they may run."
	config.CreateHooks = nil
	config.DocsPath = ""
	config.SchemasPath = ""
	boundedJSON := huma.Format{Marshal: huma.DefaultJSONFormat.Marshal, Unmarshal: httplimit.UnmarshalJSON}
	config.Formats = map[string]huma.Format{"application/json": boundedJSON, "json": boundedJSON}
	config.RejectUnknownQueryParameters = true
	config.Transformers = []huma.Transformer{problemFromHuma}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}}
	if publicURL != "" {
		config.Servers = []*huma.Server{{URL: publicURL}}
	}
	d := &router{Services: services, mux: http.NewServeMux()}
	d.api = humago.New(d.mux, config)
	d.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		d.fail(w, r, fault.WithHint(fault.New(client.CodeNotFound, "there is no route %s %.200s", r.Method, r.URL.Path),
			"/openapi.json lists the routes."))
	})
	return d
}

// API is the whole set of routes.
type API struct{ router *router }

// New returns the routes. publicURL, if set, goes into their description.
func New(services Services, publicURL string) API {
	d := newRouter(services, publicURL)
	d.sessionRoutes()
	d.templateRoutes()
	d.setupRoutes()
	d.linkRoutes()
	d.execRoutes()
	d.fileRoutes()
	d.provideRoutes()
	d.sessionInfoRoutes()
	d.portRoutes()
	d.eventRoutes()
	d.reviewRoutes()
	d.catalogRoutes()
	d.deviceRoutes()
	d.runnerRoutes()
	d.adminRoutes()
	delete(d.api.OpenAPI().Components.Schemas.Map(), "ErrorModel") // huma's own, which is never sent
	delete(d.api.OpenAPI().Components.Schemas.Map(), "ErrorDetail")

	d.mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		c, _ := r.Context().Value(callKey{}).(call)
		if err := d.Guard.Authorize(r.Context(), c.principal, guard.Request{Action: policies.MetricsRead}); err != nil {
			d.fail(w, r, err)
			return
		}
		d.Metrics.ServeHTTP(w, r)
	})
	d.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	d.mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := d.Ready(r.Context()); err != nil {
			problem := *d.problem(r.Context(), err)
			problem.Status = http.StatusServiceUnavailable
			problem.Title = http.StatusText(http.StatusServiceUnavailable)
			d.fail(w, r, &problem)
			return
		}
		_, _ = w.Write([]byte("ok\n"))
	})
	return API{d}
}

// ForAdministrator serves callers within the broker's own process, who need no token.
func (a API) ForAdministrator() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.router.serve(w, r, guard.Principal{Kind: client.PrincipalAdministrator})
	})
}

// ForTokens serves callers on the network.
func (a API) ForTokens() http.Handler {
	d := a.router
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/v1/") && r.URL.Path != "/metrics" {
			telemetry.Serve(d.mux, "", w, r)
			return
		}
		p, err := d.Guard.Authenticate(r.Context(), guard.Bearer(r.Header.Get("Authorization")))
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			d.fail(w, r, err)
			return
		}
		d.serve(w, r, p)
	})
}

// call is one request from a known caller. Handlers get it as an argument; it rides in the context
// only to get past huma.
type call struct {
	principal guard.Principal
	w         http.ResponseWriter
	r         *http.Request
}

type callKey struct{}

func (d *router) serve(w http.ResponseWriter, r *http.Request, p guard.Principal) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	r.Header.Set("Accept", "application/json")
	r.Header.Set("Content-Type", "application/json") // what curl -d sends is JSON too
	if !isRevocation(r) {
		if err := d.Guard.Throttle(r.Context(), p); err != nil {
			d.fail(w, r, err)
			return
		}
	}
	httplimit.ForOrg(r.Context(), p.Party())
	routed := r.WithContext(context.WithValue(r.Context(), callKey{}, call{p, w, r}))
	routed.Body = httplimit.LimitLargeBody(r.Context(), r.Body) // an upload reads the call's own
	telemetry.Serve(d.mux, p.String(), w, routed)
}

// isRevocation reports whether a request ends, kills or takes away something. No quota holds such a request up.
func isRevocation(r *http.Request) bool {
	return r.Method == http.MethodDelete && !strings.HasSuffix(r.URL.Path, "/files") ||
		r.Method == http.MethodPost && slices.Contains([]string{"end", "cancel", "signal", "deny", "disable", "revoke"},
			path.Base(r.URL.Path))
}

// operation describes a route, given as "METHOD /path".
func (d *router) operation(id, route, summary string) huma.Operation {
	method, path, _ := strings.Cut(route, " ")
	problem := d.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[client.Problem](), true, "")
	return huma.Operation{
		OperationID:     id,
		Method:          method,
		Path:            path,
		Summary:         summary,
		MaxBodyBytes:    maxBody,
		BodyReadTimeout: httplimit.SenderStall,
		Responses: map[string]*huma.Response{
			"default": {Description: "A problem", Content: map[string]*huma.MediaType{problemType: {Schema: problem}}},
		},
	}
}

type reply[T any] struct{ Body *T }

// register adds a route whose handler's errors become problems.
func register[In, Out any](d *router, op huma.Operation, handle func(context.Context, call, *In) (*Out, error)) {
	huma.Register(d.api, op, func(ctx context.Context, in *In) (*Out, error) {
		c, _ := ctx.Value(callKey{}).(call) // the zero caller reaches nothing
		// The time-out for reading a body would otherwise cancel a request that then waits.
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
		out, err := handle(ctx, c, in)
		if err != nil {
			problem := d.problem(ctx, err)
			fault.SetRetryAfter(c.w.Header(), problem)
			return nil, statusProblem{problem}
		}
		return out, nil
	})
}

// route adds a route that answers with JSON.
func route[In, Out any](d *router, op huma.Operation, handle func(context.Context, call, *In) (*Out, error)) {
	register(d, op, func(ctx context.Context, c call, in *In) (*reply[Out], error) {
		out, err := handle(ctx, c, in)
		return &reply[Out]{out}, err
	})
}

// largeRoute is [route] for an answer that can be large.
func largeRoute[In, Out any](d *router, op huma.Operation, handle func(context.Context, call, *In) (*Out, error)) {
	route(d, op, func(ctx context.Context, c call, in *In) (*Out, error) {
		if _, err := httplimit.AwaitAnswerSlot(ctx); err != nil {
			return nil, err
		}
		return handle(ctx, c, in)
	})
}

// action adds a route that answers with nothing.
func action[In any](d *router, op huma.Operation, handle func(context.Context, call, *In) error) {
	register(d, op, func(ctx context.Context, c call, in *In) (*struct{}, error) {
		return &struct{}{}, handle(ctx, c, in)
	})
}

// idPath is the input of a route about one thing.
type idPath struct {
	ID string `path:"id" maxLength:"64"`
}

// waitInput is the input of a route that can wait for a change.
type waitInput struct {
	ID   string    `path:"id" maxLength:"64"`
	Wait waitParam `query:"wait" doc:"How long to wait for it to get on, such as 30s. At most 10m."`
}

// waitParam is a struct, since huma would read a bare duration as a number.
type waitParam struct{ client.Duration }

func (in *waitInput) wait() time.Duration {
	return min(time.Duration(in.Wait.Duration), 10*time.Minute)
}
