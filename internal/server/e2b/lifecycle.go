package e2b

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

const maxForks = 20

func (d *Door) lifecycleRoutes() {
	for _, version := range []string{"", "/v2"} {
		d.handle(d.outer, "POST "+version+"/sandboxes/{id}/connect", func(c call) error { return d.connect(c, http.StatusOK) })
	}
	// Older SDKs resume by this route.
	d.handle(d.outer, "POST /sandboxes/{id}/resume", func(c call) error { return d.connect(c, http.StatusCreated) })
	d.handle(d.outer, "POST /sandboxes/{id}/pause", d.pause)
	d.handle(d.outer, "POST /sandboxes/{id}/fork", d.fork)
	d.handle(d.outer, "PUT /sandboxes/{id}/network", d.updateNetwork)
	d.handle(d.outer, "GET /sandboxes/{id}/metrics", d.metrics)
}

// keepsProcesses reads the option memory, which is on unless it is false.
func keepsProcesses(memory *bool) bool { return memory == nil || *memory }

func (d *Door) pause(c call) error {
	var req struct{ Memory *bool }
	if err := decode(c, &req); err != nil {
		return err
	}
	s, err := d.live(c)
	if err != nil {
		return err
	}
	pause := d.cfg.Sessions.Pause
	if !keepsProcesses(req.Memory) {
		pause = d.cfg.Sessions.Stop
	}
	if _, err := pause(c.r.Context(), c.who, s.ID); err != nil { // even if it is paused, since its files may be unsaved
		return err
	}
	if s.State == client.SessionPaused {
		return c.answer(http.StatusConflict, failure{http.StatusConflict, client.CodeSessionPaused, "the sandbox is paused already"})
	}
	return c.answer(http.StatusNoContent, nil)
}

// connect resumes a paused sandbox with a new time-out. It lengthens the life of any other if the time-out reaches further,
// and never shortens it.
func (d *Door) connect(c call, status int) error {
	var req struct {
		Timeout *seconds
		Memory  *bool
		// AutoPause is as it was at the sandbox's creation, whatever this says.
		AutoPause bool
	}
	if err := decode(c, &req); err != nil {
		return err
	}
	ctx := c.r.Context()
	s, err := d.live(c)
	if err != nil {
		return err
	}
	timeout := timeoutOr(req.Timeout)
	isPaused := s.State == client.SessionPaused
	if isPaused && !keepsProcesses(req.Memory) {
		_, err = d.cfg.Sessions.Stop(ctx, c.who, s.ID)
	}
	if err == nil && isPaused {
		_, err = d.cfg.Sessions.Resume(ctx, c.who, s.ID)
	}
	if err == nil && (isPaused || time.Until(*cmp.Or(s.PausesAt, s.ExpiresAt)) < time.Duration(timeout)) {
		s, err = d.extend(c, s, timeout)
	}
	if err != nil {
		return err
	}
	return d.replyWithSandbox(c, status, s)
}

// extend sets the time-out of a sandbox that is connected to. It leaves alone a persistent session that was not opened here,
// which a deadline would end where it was meant to pause.
func (d *Door) extend(c call, s *client.Session, timeout client.Duration) (*client.Session, error) {
	if s.Persistent && s.Labels[templateLabel] == "" {
		return d.live(c)
	}
	return d.cfg.Sessions.SetTimeout(c.r.Context(), c.who, s.ID, timeout)
}

// forked is one of the results of a fork. One of its fields is set.
type forked struct {
	Sandbox *sandbox `json:"sandbox,omitempty"`
	Error   *failure `json:"error,omitempty"`
}

func (d *Door) fork(c call) error {
	req := struct {
		Timeout *seconds
		Count   int
	}{Count: 1}
	if err := decode(c, &req); err != nil {
		return err
	}
	if req.Count < 1 || req.Count > maxForks {
		return fault.Invalid("the count is from 1 to %d", maxForks)
	}
	ctx := c.r.Context()
	source, err := d.cfg.Sessions.Find(ctx, c.who, c.r.PathValue("id"))
	if err != nil {
		return err
	}
	open, err := source.ForkRequest(ctx)
	if err != nil {
		return err
	}
	setTimeout(&open, req.Timeout)
	var results []forked
	for range req.Count {
		box, err := d.open(c, open)
		switch {
		case err == nil:
			results = append(results, forked{Sandbox: box})
		case len(results) == 0:
			return err
		default: // the caller must still learn of those that exist
			results = append(results, forked{Error: failureOf(telemetry.Problem(ctx, d.cfg.Logger, err))})
		}
	}
	return c.answer(http.StatusCreated, results)
}

type metric struct {
	Time       time.Time `json:"timestamp"`
	UnixTime   int64     `json:"timestampUnix"`
	CPUs       int       `json:"cpuCount"`
	CPUPercent float64   `json:"cpuUsedPct"`
	MemoryUsed int64     `json:"memUsed"`
	Memory     int64     `json:"memTotal"`
	Cache      int64     `json:"memCache"`
	DiskUsed   int64     `json:"diskUsed"`
	Disk       int64     `json:"diskTotal"`
}

// metrics answers with one sample, which is of now. The broker keeps no history.
func (d *Door) metrics(c call) error {
	s, err := d.live(c)
	if err != nil {
		return err
	}
	now := time.Now().UTC()
	const slack = 5 // seconds, for a caller that gives its own now as the end
	start, _ := strconv.ParseInt(c.r.URL.Query().Get("start"), 10, 64)
	end, noEnd := strconv.ParseInt(c.r.URL.Query().Get("end"), 10, 64)
	if s.State == client.SessionPaused || start > now.Unix()+slack || (noEnd == nil && end < now.Unix()-slack) {
		return c.answer(http.StatusOK, []metric{})
	}
	usage, err := d.cfg.Sessions.Measure(c.r.Context(), c.who, s.ID)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, []metric{{
		Time:       now,
		UnixTime:   now.Unix(),
		CPUs:       int(math.Ceil(s.Limits.CPUs)),
		CPUPercent: min(100*usage.CPUs/s.Limits.CPUs, 100),
		MemoryUsed: usage.MemoryBytes,
		Memory:     int64(s.Limits.Memory),
		Cache:      usage.CacheBytes,
		DiskUsed:   usage.DiskBytes,
		Disk:       int64(s.Limits.Disk),
	}})
}
