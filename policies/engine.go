// Package policies evaluates Remit's Rego policies: the defaults, and a team's files beside them.
//
// A decision never fails. An undefined result, an evaluation error and a time-out are all denials.
package policies

import (
	"bytes"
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
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
)

const (
	accessPackage    = "remit.access"
	placementPackage = "remit.placement"
	egressPackage    = "remit.egress"
	connectorPackage = "remit.connector"
	commandPackage   = "remit.command"
	filePackage      = "remit.file"
	patternsPackage  = "remit.patterns"
	cacheSize        = 4096
)

// Options configure an [Engine].
type Options struct {
	// Dir holds a team's .rego files, and data.json or data.yaml files. It may be empty.
	Dir string
	// Timeout bounds one evaluation. The default is 2 seconds.
	Timeout time.Duration
}

// Engine makes decisions. It is safe for concurrent use.
type Engine struct {
	opts   Options
	policy atomic.Pointer[policy]
	cache  *lru.Cache[cacheKey, []byte]

	loading sync.Mutex
	tried   string // the revision, or the read error, that was last tried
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
	// Err says why the files in the folder are not the ones in force.
	Err error
}

// New loads the policy. Errors name the file and line.
func New(ctx context.Context, opts Options) (*Engine, error) {
	opts.Timeout = cmp.Or(opts.Timeout, 2*time.Second)
	cache, err := lru.New[cacheKey, []byte](cacheSize)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, cache: cache}
	if _, err := e.Reload(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

// Reload reads the folder again, and reports whether the policy changed. After an error the last
// good policy is still in force.
func (e *Engine) Reload(ctx context.Context) (changed bool, err error) {
	e.loading.Lock()
	defer e.loading.Unlock()
	files, err := readSources(e.opts.Dir)
	e.tried = describe(files, err)
	if current := e.policy.Load(); err == nil && (current == nil || current.revision != files.revision) {
		var next *policy
		if next, err = compile(ctx, files); err == nil {
			e.policy.Store(next)
			changed = true
		}
	}
	e.failure = err
	return changed, err
}

func describe(files *sources, err error) string {
	if err != nil {
		return err.Error()
	}
	return files.revision
}

// Watch calls reload whenever the folder differs from what was last tried, until ctx ends. It waits
// for two equal readings, so that a file is not loaded half written.
func (e *Engine) Watch(ctx context.Context, every time.Duration, reload func()) {
	for previous := ""; e.opts.Dir != ""; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
		}
		seen := describe(readSources(e.opts.Dir))
		e.loading.Lock()
		isNew := seen != e.tried
		e.loading.Unlock()
		if isNew && seen == previous {
			reload()
		}
		previous = seen
	}
}

// Status describes the policy in force.
func (e *Engine) Status() Status {
	e.loading.Lock()
	defer e.loading.Unlock()
	p := e.policy.Load()
	return Status{Revision: p.revision, LoadedAt: p.loadedAt, TeamFiles: p.teamFiles, Err: e.failure}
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
	how = Evaluation{Package: pkg, Revision: p.revision}
	if how.Input, err = json.Marshal(input); err != nil {
		return out, how, err
	}
	key := cacheKey{p.revision, pkg, sha256.Sum256(how.Input)}
	var result []byte
	if result, how.Cached = e.cache.Get(key); !how.Cached {
		if result, err = e.evaluate(ctx, p.queries[pkg], how.Input); err != nil {
			return out, how, err
		}
		if p.deterministic {
			e.cache.Add(key, result)
		}
	}
	if err := json.Unmarshal(result, &out); err != nil {
		return out, how, fmt.Errorf("%s.decision has the wrong shape: %w", pkg, err)
	}
	return out, how, nil
}

func (e *Engine) evaluate(ctx context.Context, query rego.PreparedEvalQuery, input []byte) ([]byte, error) {
	value, err := ast.ValueFromReader(bytes.NewReader(input))
	if err != nil {
		return nil, err
	}
	// A caller that hangs up must not turn into a denial in the audit log.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.opts.Timeout)
	defer cancel()
	results, err := query.Eval(ctx, rego.EvalParsedInput(value))
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("it took longer than %s", e.opts.Timeout)
	case err != nil:
		return nil, err
	case len(results) != 1:
		return nil, errors.New("the decision is undefined")
	}
	return json.Marshal(results[0].Expressions[0].Value)
}
