// Package policies evaluates Remit's Rego policies: the default rules, and a team's own rules beside them.
//
// A broker does this by itself, so you need this package only to evaluate or test a policy without a broker. [New]
// loads a policy into an [Engine], which has one method for each Rego package: [Engine.Access], [Engine.Placement],
// [Engine.Egress], [Engine.Connector], [Engine.SQL], [Engine.Command] and [Engine.File]. The type of each method's input describes
// what the rules see as input. [Test] runs the tests in a policy folder, and [Policy.Explain] names the rules that made
// a decision.
//
// A decision never returns an error. An undefined result, an evaluation error and a time-out are all denials, with the
// code [CodeError].
package policies

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	accessPackage    = "remit.access"
	placementPackage = "remit.placement"
	egressPackage    = "remit.egress"
	connectorPackage = "remit.connector"
	commandPackage   = "remit.command"
	filePackage      = "remit.file"
	sqlPackage       = "remit.sql"
	patternsPackage  = "remit.patterns"
	cacheSize        = 4096
	defaultTimeout   = 2 * time.Second
)

// Options configure an [Engine].
type Options struct {
	// Source is a folder with a team's .rego files and data.json or data.yaml files, an OPA bundle file, or a bundle's
	// URL. If it is empty, only the defaults apply.
	Source string
	// KeyFile holds a public key in PEM. If it is set, only a policy that this key has signed is loaded.
	KeyFile string
	// KeyAlgorithm names the signature's algorithm, as `opa build --signing-alg` does. The default is RS256, or the
	// algorithm that fits the key.
	KeyAlgorithm string
	// TokenFile holds a bearer token for the URL.
	TokenFile string
	// KeepDir is a folder that keeps the last good bundle from the URL. [New] falls back on that bundle if the server
	// has no good one.
	KeepDir string
	// Standby, if it is set, is in force until the source first yields a good policy.
	Standby *Policy
	// Poll is how often [Engine.Watch] polls the URL. The default is 30 seconds.
	Poll time.Duration
	// Timeout bounds one evaluation. The default is 2 seconds.
	Timeout time.Duration
}

// Engine makes decisions with the latest policy that has loaded without error. It is safe for concurrent use.
type Engine struct {
	opts   Options
	policy atomic.Pointer[Policy]
	cache  *lru.Cache[cacheKey, []byte]

	loading sync.Mutex
	// fetched is the bundle that the server sent last, whether or not it compiled.
	fetched *sources
	attempt atomic.Pointer[attempt]
}

type attempt struct {
	// of is the revision that was tried, or the text of the error if the source could not be read.
	of      string
	failure error
}

// cacheKey holds all that a deterministic policy's result depends on. The revision covers the data.
type cacheKey struct {
	revision, pkg string
	input         [sha256.Size]byte
}

// Status describes the policy in force.
type Status struct {
	Revision string
	LoadedAt time.Time
	// TeamFiles is how many .rego files are in force besides the defaults.
	TeamFiles int
	// Standby says that the policy in force is [Options.Standby].
	Standby bool
	// Err says why the policy at the source is not in force. It is nil if the last load succeeded.
	Err error
}

// New loads the policy, and returns an engine that decides with it. An error in a rule names the file and the line.
func New(ctx context.Context, opts Options) (*Engine, error) {
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	opts.Poll = cmp.Or(opts.Poll, 30*time.Second)
	if opts.KeyFile != "" && opts.Source == "" {
		return nil, errors.New("there is a key for a policy, and no policy")
	}
	cache, err := lru.New[cacheKey, []byte](cacheSize)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, cache: cache}
	if _, err := e.Reload(ctx); err != nil {
		kept, _ := opts.kept(ctx)
		kept = cmp.Or(kept, opts.Standby)
		if kept == nil || e.Policy() != nil {
			return nil, err
		}
		e.policy.Store(kept)
	}
	return e, nil
}

// read reads the source. The caller holds e.loading.
func (e *Engine) read(ctx context.Context) (*sources, error) {
	if !e.opts.isRemote() {
		return e.opts.readLocal()
	}
	files, err := e.opts.fetch(ctx, e.fetched)
	if err == nil {
		e.fetched = files
	}
	return files, err
}

// Reload reads the source again, and reports whether the policy changed. After an error the last
// good policy is still in force.
func (e *Engine) Reload(ctx context.Context) (changed bool, err error) {
	e.loading.Lock()
	defer e.loading.Unlock()
	files, err := e.read(ctx)
	tried := describe(files, err)
	current := e.policy.Load()
	if err == nil && files.teamFiles == 0 && current != nil && current != e.opts.Standby && current.files.teamFiles > 0 {
		err = errors.New("it has no .rego file left; if only the defaults are to apply, leave one that has just a package line")
	}
	if err == nil && (current == nil || current == e.opts.Standby || current.Revision() != files.revision) {
		var next *Policy
		next, err = compile(ctx, files, e.opts.Timeout)
		if err == nil {
			e.policy.Store(next)
			changed = true
		}
	}
	if err == nil {
		err = e.opts.keep(files)
	}
	e.attempt.Store(&attempt{tried, err})
	return changed, err
}

func describe(files *sources, err error) string {
	if err != nil {
		return err.Error()
	}
	return files.revision
}

// Watch calls reload whenever the source differs from the revision that was last tried, until ctx ends. It polls a URL
// every [Options.Poll]. It reads a local source at the interval every, and waits for two equal readings, so that a
// half-written file is not loaded.
func (e *Engine) Watch(ctx context.Context, every time.Duration, reload func()) {
	if e.opts.isRemote() {
		every = e.opts.Poll
	}
	for previous := ""; e.opts.Source != ""; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
		}
		e.loading.Lock()
		seen := describe(e.read(ctx))
		e.loading.Unlock()
		if seen != e.attempt.Load().of && (seen == previous || e.opts.isRemote()) && ctx.Err() == nil {
			reload()
		}
		previous = seen
	}
}

// Policy returns the policy in force.
func (e *Engine) Policy() *Policy { return e.policy.Load() }

// Status describes the policy in force.
func (e *Engine) Status() Status {
	p := e.policy.Load()
	return Status{
		Revision:  p.Revision(),
		LoadedAt:  p.loadedAt,
		TeamFiles: p.files.teamFiles,
		Standby:   p == e.opts.Standby,
		Err:       e.attempt.Load().failure,
	}
}

// Access decides whether a caller may do something.
func (e *Engine) Access(ctx context.Context, input AccessInput) (Decision, Evaluation) {
	decision, how, err := decide[Decision](ctx, e, accessPackage, input)
	decision.settle(err)
	return decision, how
}

// Placement decides whether and where a session runs.
func (e *Engine) Placement(ctx context.Context, input PlacementInput) (Placement, Evaluation) {
	placement, how, err := decide[Placement](ctx, e, placementPackage, input)
	if err == nil {
		err = placement.check(input)
	}
	placement.settle(err)
	return placement, how
}

func decide[Out, In any](ctx context.Context, e *Engine, pkg string, input In) (out Out, how Evaluation, err error) {
	p := e.policy.Load()
	how = Evaluation{Package: pkg, Revision: p.Revision()}
	how.Input, err = json.Marshal(input)
	if err != nil {
		return out, how, err
	}
	key := cacheKey{how.Revision, pkg, sha256.Sum256(how.Input)}
	var result []byte
	result, how.Cached = e.cache.Get(key)
	if !how.Cached {
		result, err = p.evaluate(ctx, pkg, how.Input)
		if err != nil {
			return out, how, err
		}
		if q, _ := p.queries[pkg](); q.deterministic {
			e.cache.Add(key, result)
		}
	}
	if err := json.Unmarshal(result, &out); err != nil {
		return out, how, fmt.Errorf("%s.decision has the wrong shape: %w", pkg, err)
	}
	return out, how, nil
}
