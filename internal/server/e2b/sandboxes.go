package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

const (
	// baseTemplate is the SDK's default, and stands for the profile in force.
	baseTemplate = "base"
	// templateLabel marks the sessions that were opened here, so that a loop that kills all that it lists ends no others.
	templateLabel = "e2b.template"
	// scopeKey, in a sandbox's metadata, says in which scope it runs.
	scopeKey = "remit.scope"
	// noDomain is that of a sandbox whose ports cannot be reached. With none, the SDK would build addresses at E2B's.
	noDomain       = "remit.invalid"
	defaultTimeout = 300
	startWithin    = client.Duration(50 * time.Second)
)

// seconds is a time-out.
type seconds uint32

func (s seconds) duration() client.Duration { return client.Duration(s) * client.Duration(time.Second) }

type sandbox struct {
	ID          string            `json:"sandboxID"`
	Template    string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	Domain      string            `json:"domain"`
	Version     string            `json:"envdVersion"`
	AccessToken string            `json:"envdAccessToken,omitempty"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       *time.Time        `json:"endAt"`
	CPUs        int               `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskMB      int64             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Internet    bool              `json:"allowInternetAccess"`

	TrafficToken string       `json:"trafficAccessToken,omitempty"`
	Network      *networkInfo `json:"network,omitempty"`
	Lifecycle    *lifecycle   `json:"lifecycle,omitempty"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func describe(s *client.Session) sandbox {
	metadata := maps.Clone(s.Labels)
	delete(metadata, templateLabel)
	state := "running"
	if s.State == client.SessionPaused {
		state = "paused"
	}
	return sandbox{
		ID:        s.ID,
		Template:  cmp.Or(s.Labels[templateLabel], s.Profile),
		Alias:     s.Profile,
		ClientID:  "remit",
		Version:   envdVersion,
		State:     state,
		Domain:    noDomain,
		StartedAt: s.CreatedAt,
		EndAt:     cmp.Or(s.PausedAt, s.PausesAt, s.ExpiresAt),
		Metadata:  metadata,
		Internet:  s.Egress.Level != client.EgressNone,
		CPUs:      int(math.Ceil(s.Limits.CPUs)),
		MemoryMB:  int64(s.Limits.Memory >> 20),
		DiskMB:    int64(s.Limits.Disk >> 20),
	}
}

func (d *Door) sandboxRoutes() {
	for _, version := range []string{"", "/v2"} {
		d.handle(d.outer, "POST "+version+"/sandboxes", d.create)
		d.handle(d.outer, "GET "+version+"/sandboxes", d.list)
	}
	d.handle(d.outer, "GET /sandboxes/metrics", func(c call) error { return errLacking(c.r) })
	d.handle(d.outer, "GET /sandboxes/{id}", func(c call) error {
		s, err := d.live(c)
		if err != nil {
			return err
		}
		return d.replyWithSandbox(c, http.StatusOK, s)
	})
	d.handle(d.outer, "DELETE /sandboxes/{id}", func(c call) error {
		ref, err := d.cfg.Sessions.Find(c.r.Context(), c.who, c.r.PathValue("id"))
		if err != nil || !ref.Live() {
			return cmp.Or(err, error(fault.NotFound("sandbox", ref.ID)))
		}
		if _, err := d.cfg.Sessions.End(c.r.Context(), c.who, ref.ID, client.EndRequested); err != nil {
			return err
		}
		return c.answer(http.StatusNoContent, nil)
	})
	d.handle(d.outer, "POST /sandboxes/{id}/timeout", func(c call) error {
		var req struct{ Timeout *seconds }
		if err := decode(c, &req); err != nil || req.Timeout == nil {
			return cmp.Or(err, error(fault.Invalid("the timeout is missing")))
		}
		if _, err := d.cfg.Sessions.SetTimeout(c.r.Context(), c.who, c.r.PathValue("id"),
			req.Timeout.duration()); err != nil {
			return err
		}
		return c.answer(http.StatusNoContent, nil)
	})
}

// decode refuses a field that it does not know, as that could be a restriction that the caller counts on.
func decode[T any](c call, into *T) error {
	data, err := io.ReadAll(io.LimitReader(httplimit.LimitLargeBody(c.r.Context(), c.r.Body), maxMessage+1))
	if len(data) > maxMessage {
		return fault.New(client.CodeTooLarge, "the body is larger than %d MiB", maxMessage>>20)
	}
	err = cmp.Or(err, httplimit.CheckJSON(data))
	if err == nil {
		body := json.NewDecoder(bytes.NewReader(data))
		body.DisallowUnknownFields()
		err = body.Decode(into)
	}
	if err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	if option, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return unsupported("have the option "+option, "Leave it out. Profiles and connectors set what a sandbox has.")
	}
	return fault.Invalid("the request's body: %.200s", strings.TrimPrefix(err.Error(), "json: "))
}

// withKeys returns a sandbox with all that its caller needs in order to use it. A new one first gets the link to its ports.
func (d *Door) withKeys(c call, s *client.Session, isNew bool) (*sandbox, error) {
	ctx := c.r.Context()
	ref, err := d.cfg.Sessions.Find(ctx, c.who, s.ID)
	if err != nil {
		return nil, err
	}
	ports, found, err := d.cfg.Links.PortsOf(ctx, c.who, ref)
	if err != nil {
		return nil, err
	}
	box := describe(s)
	if !found && isNew {
		ports, err = d.cfg.Links.CreateForAnyPort(ctx, c.who, s.ID, ref.SDK().PublicPorts)
		found = err == nil
		if !found { // most callers need no port, and any other finds the reason in the name
			ports.Domain = strings.ReplaceAll(string(fault.From(err).Code), "_", "-") + "." + noDomain
		}
	}
	box.Domain = cmp.Or(ports.Domain, noDomain)
	box.TrafficToken = ports.Token
	box.AccessToken = d.cfg.Keys.issue(c.who.TokenID, s.ID)
	box.Network = describeNetwork(s.Egress, found && ports.Token == "")
	box.Lifecycle = &lifecycle{OnTimeout: "kill", AutoResume: ref.SDK().AutoResume}
	if ref.SDK().PausesAtDeadline {
		box.Lifecycle.OnTimeout = "pause"
	}
	return &box, nil
}

// replyWithSandbox answers with a sandbox that is not new.
func (d *Door) replyWithSandbox(c call, status int, s *client.Session) error {
	box, err := d.withKeys(c, s, false)
	if err != nil {
		return err
	}
	return c.answer(status, box)
}

func (d *Door) live(c call) (*client.Session, error) {
	s, err := d.cfg.Sessions.Get(c.r.Context(), c.who, c.r.PathValue("id"), 0)
	if err == nil && s.State == client.SessionEnded {
		return nil, fault.New(client.CodeSessionEnded, "session %s has ended (%s)", s.ID, s.EndReason)
	}
	return s, err
}
