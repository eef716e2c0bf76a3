package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/runtime"
)

const (
	// maxKinds is how many kinds of sandbox are kept warm: those that were asked for last.
	maxKinds = 4
	// wantedFor is how long a kind is kept warm after its last use, unless it is the latest.
	wantedFor = time.Hour
	// warmFor bounds how long a sandbox waits, and so how late an image's new version is taken up.
	warmFor = 15 * time.Minute
	// refillAfter leaves the cores to a new session's first command.
	refillAfter = 100 * time.Millisecond
)

var errUnwanted = errors.New("the warm sandbox is no longer wanted")

// kind is all that a blank sandbox has. One with mounts is never kept warm, as it would hold someone's files.
type kind struct {
	image, ociRuntime, userAlias string
	root                         bool
	limits                       runtime.Limits
	// base is the id of the disk whose files it has, or "".
	base string
}

func kindOf(spec runtime.Spec, base string) (_ kind, blank bool) {
	return kind{spec.Image, spec.OCIRuntime, spec.UserAlias, spec.Root, spec.Limits, base}, len(spec.Mounts) == 0
}

// pool holds sandboxes that have started and have no owner. None ever comes back to it.
type pool struct {
	// changed wakes [Manager.KeepWarm].
	changed chan struct{}

	mu sync.Mutex
	// wanted has the latest first.
	wanted []demand
	ready  []warm
	// starting holds the kinds of which one is on its way.
	starting []kind
}

// demand is a kind of sandbox that is to be kept warm.
type demand struct {
	kind
	// at is when a session last asked for one.
	at time.Time
	// After a failure no other is started until retryAt. The delays grow until a session has started one.
	retry   *backoff.Backoff
	retryAt time.Time
}

type warm struct {
	kind
	created
	sandbox *Sandbox
	since   time.Time
}

// fit reports whether a warm sandbox may still be handed out.
func (w warm) fit() bool { return !w.link.Ended() && time.Since(w.since) < warmFor }

// Expect says that sandboxes like spec will be asked for, with the files of the disk base unless that is "".
func (m *Manager) Expect(spec runtime.Spec, base string) {
	k, blank := kindOf(spec, base)
	if !blank {
		return
	}
	p := &m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = slices.DeleteFunc(p.wanted, func(d demand) bool { return d.kind == k })
	p.wanted = slices.Insert(p.wanted[:min(len(p.wanted), maxKinds-1)], 0, demand{
		kind:  k,
		at:    time.Now(),
		retry: backoff.New(time.Second, warmFor),
	})
	p.wake()
}

// Warm returns how many sandboxes are ready to be claimed.
func (m *Manager) Warm() int {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	return len(m.pool.ready)
}

func (p *pool) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *pool) take(spec runtime.Spec, base string) (_ warm, found bool) {
	k, blank := kindOf(spec, base)
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.ready, func(w warm) bool { return w.kind == k && w.fit() })
	if i < 0 || !blank {
		return warm{}, false
	}
	w := p.ready[i]
	p.ready = slices.Delete(p.ready, i, i+1)
	return w, true
}

// plan takes out the sandboxes that have died or are not wanted, and returns the kinds of which one is to be started.
func (p *pool) plan(each int) (stale []warm, lacking []kind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n := len(p.wanted); n > 1 && time.Since(p.wanted[n-1].at) > wantedFor; n-- {
		p.wanted = p.wanted[:n-1]
	}
	room := map[kind]int{}
	for _, d := range p.wanted {
		room[d.kind] = each
	}
	p.ready = slices.DeleteFunc(p.ready, func(w warm) bool {
		if room[w.kind] > 0 && w.fit() {
			room[w.kind]--
			return false
		}
		stale = append(stale, w)
		return true
	})
	for _, d := range p.wanted {
		if room[d.kind] > 0 && !time.Now().Before(d.retryAt) && !slices.Contains(p.starting, d.kind) {
			lacking = append(lacking, d.kind)
		}
	}
	p.starting = append(p.starting, lacking...)
	return stale, lacking
}

// KeepWarm keeps so many sandboxes of each kind ready until ctx ends, and then removes them. It starts one of a kind
// at a time.
func (m *Manager) KeepWarm(ctx context.Context, each int) {
	var starting sync.WaitGroup
	for ctx.Err() == nil {
		stale, lacking := m.pool.plan(each)
		for _, k := range lacking {
			starting.Go(func() { m.warmUp(ctx, k) })
		}
		discard(ctx, stale)
		select {
		case <-ctx.Done():
		case <-m.pool.changed:
			time.Sleep(refillAfter)
		case <-time.After(time.Minute):
		}
	}
	starting.Wait()
	all, _ := m.pool.plan(0)
	discard(ctx, all)
}

func (m *Manager) warmUp(ctx context.Context, k kind) {
	defer m.pool.started(k)
	s := m.hold(ids.New(ids.Sandbox))
	blank, err := s.createKind(ctx, k)
	if err == nil {
		m.pool.put(warm{k, blank, s, time.Now()})
		if k.base != "" {
			go scanAhead(blank.link)
		}
		return
	}
	s.destroy(ctx, err)
	if client.CodeOf(err) == client.CodeDiskNotKept {
		m.Forget(k.base)
	} else if ctx.Err() == nil {
		m.logger.WarnContext(ctx, "cannot start a warm sandbox now", "image", k.image, "error", err)
		m.pool.failed(k)
	}
}

// scanAhead has a warm sandbox look at its files for undo, which its first command would otherwise wait for. It returns at
// the latest when the link ends.
func scanAhead(link *devicelink.Link) {
	if c, err := link.Start(devicelink.Caller{}, &devicelink.Inspect{ScanAhead: true}); err == nil {
		_, _ = c.Answer() // if it fails, that command does it
		_ = c.Close()
	}
}

func (s *Sandbox) createKind(ctx context.Context, k kind) (created, error) {
	spec := runtime.Spec{Image: k.image, OCIRuntime: k.ociRuntime, UserAlias: k.userAlias, Root: k.root, Limits: k.limits}
	if k.base == "" {
		return s.create(ctx, spec)
	}
	copied, err := s.manager.disks.CopyAtRest(ctx, k.base)
	if err != nil {
		return created{}, err
	}
	return s.createOn(ctx, spec, copied)
}

// Forget says that the disk base has been deleted, so that no sandbox is kept warm with its files.
func (m *Manager) Forget(base string) {
	p := &m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = slices.DeleteFunc(p.wanted, func(d demand) bool { return d.base == base })
	p.wake()
}

func (p *pool) started(k kind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting = slices.DeleteFunc(p.starting, func(other kind) bool { return other == k })
	p.wake()
}

func (p *pool) put(w warm) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = append(p.ready, w)
	go func() {
		<-w.link.Done()
		p.wake()
	}()
}

func (p *pool) failed(k kind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.wanted, func(d demand) bool { return d.kind == k }); i >= 0 {
		delay := p.wanted[i].retry.Next()
		p.wanted[i].retryAt = time.Now().Add(delay)
		time.AfterFunc(delay, p.wake)
	}
}

func discard(ctx context.Context, sandboxes []warm) {
	var removing sync.WaitGroup
	for _, w := range sandboxes {
		removing.Go(func() {
			_ = w.link.Close()
			w.sandbox.destroy(ctx, errUnwanted)
		})
	}
	removing.Wait()
}
