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
	"net/url"
	"slices"
	"strconv"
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
	scopeKey       = "remit.scope"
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
		Domain:    "remit.invalid", // or the SDK would build addresses at E2B's
		StartedAt: s.CreatedAt,
		EndAt:     s.ExpiresAt,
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
		d.handle(d.outer, "POST "+version+"/sandboxes/{id}/connect", d.connect)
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
	data, err := io.ReadAll(io.LimitReader(c.r.Body, maxMessage+1))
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

// replyWithSandbox answers with a sandbox, and the access token for calls into it.
func (d *Door) replyWithSandbox(c call, status int, s *client.Session) error {
	box := describe(s)
	box.AccessToken = d.accessToken(c.who.TokenID, s.ID)
	return c.answer(status, box)
}

func (d *Door) live(c call) (*client.Session, error) {
	s, err := d.cfg.Sessions.Get(c.r.Context(), c.who, c.r.PathValue("id"), 0)
	if err == nil && s.State == client.SessionEnded {
		return nil, fault.New(client.CodeSessionEnded, "session %s has ended (%s)", s.ID, s.EndReason)
	}
	return s, err
}

type newSandbox struct {
	TemplateID        string
	Timeout           *seconds
	Metadata, EnvVars map[string]string
	Internet          *bool `json:"allow_internet_access"`
	Network           network
	AutoPause         bool
	// These change nothing: each call needs a token, and nothing is ever paused.
	Secure, AutoResume, AutoPauseMemory json.RawMessage
	Mcp                                 map[string]json.RawMessage
	VolumeMounts                        []json.RawMessage
}

func (d *Door) create(c call) error {
	var req newSandbox
	switch err := decode(c, &req); {
	case err != nil:
		return err
	case req.AutoPause:
		return unsupported("pause a sandbox at its time-out", "Leave out the lifecycle, and give it a longer time-out.")
	case len(req.Mcp)+len(req.VolumeMounts) > 0:
		return unsupported("have volumes or an MCP gateway",
			"Put what a sandbox needs into its profile's image and mounts.")
	}
	open := client.SessionRequest{
		Scope: cmp.Or(req.Metadata[scopeKey], string(c.who.Home())), Env: req.EnvVars, Wait: new(startWithin),
		Labels: map[string]string{}, Timeout: max(cmp.Or(req.Timeout, new(seconds(defaultTimeout))).duration(), 1),
	}
	maps.Copy(open.Labels, req.Metadata)
	open.Labels[templateLabel] = cmp.Or(req.TemplateID, baseTemplate)
	if open.Labels[templateLabel] != baseTemplate {
		open.Profile = req.TemplateID
	}
	if key := c.r.Header.Get("Idempotency-Key"); len(key) > 255 {
		return fault.Invalid("the idempotency key is longer than 255 bytes")
	} else if key != "" {
		open.Conversation = "e2b:" + key
	}
	if egress, err := req.Network.narrowing(req.Internet); err != nil {
		return err
	} else if egress != nil {
		open.Narrow = &client.Narrowing{Egress: egress}
	}
	s, err := d.cfg.Sessions.Open(c.r.Context(), c.who, open)
	if client.CodeOf(err) == client.CodeSessionDiffers {
		return fault.KeyReused(strings.TrimPrefix(open.Conversation, "e2b:"))
	}
	if err != nil {
		return err
	}
	return d.replyWithSandbox(c, http.StatusCreated, s)
}

// connect lengthens a sandbox's life if the time-out reaches further, and never shortens it.
func (d *Door) connect(c call) error {
	var req struct {
		Timeout *seconds
		Memory  bool
	}
	if err := decode(c, &req); err != nil {
		return err
	}
	s, err := d.live(c)
	timeout := cmp.Or(req.Timeout, new(seconds(defaultTimeout))).duration()
	if err == nil &&
		time.Until(*s.ExpiresAt) < time.Duration(timeout) {
		s, err = d.cfg.Sessions.SetTimeout(c.r.Context(), c.who, s.ID, timeout)
	}
	if err != nil {
		return err
	}
	return d.replyWithSandbox(c, http.StatusOK, s)
}

func (d *Door) list(c call) error {
	query := c.r.URL.Query()
	wanted, err := parseFilter(query)
	if err != nil {
		return err
	}
	found := []sandbox{}
	for page := (&client.SessionPage{}); ; { // the live ones are few
		page, err = d.cfg.Sessions.List(c.r.Context(), c.who, client.SessionQuery{Cursor: page.Next})
		if err != nil {
			return err
		}
		for _, s := range page.Sessions {
			if s.Labels[templateLabel] != "" && s.State != client.SessionEnded && wanted(describe(&s)) {
				found = append(found, describe(&s))
			}
		}
		if page.Next == "" {
			break
		}
	}
	if query.Get("order") == "asc" {
		slices.Reverse(found)
	}
	limit, _ := strconv.Atoi(query.Get("limit"))
	if len(found) > cmp.Or(max(limit, 0), 100) &&
		strings.HasPrefix(c.r.URL.Path, "/v2/") {
		found = found[:cmp.Or(max(limit, 0), 100)]
		c.w.Header().Set("X-Next-Token", found[len(found)-1].ID)
	}
	return c.answer(http.StatusOK, found)
}

func parseFilter(query url.Values) (wanted func(sandbox) bool, _ error) {
	metadata, err := url.ParseQuery(query.Get("metadata"))
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && err == nil {
		after, err = time.Parse(time.RFC3339, text)
	}
	if err != nil {
		return nil, fault.Invalid("the query: %.200s", err)
	}
	// The SDK for JavaScript escapes each name and value once more than the query needs.
	spellings := func(text string) []string {
		again, _ := url.PathUnescape(text)
		return []string{text, cmp.Or(again, text)}
	}
	last := query.Get("nextToken")
	template := query.Get("template")
	states := strings.Join(query["state"], ",")
	return func(s sandbox) bool {
		for name := range metadata {
			if !slices.ContainsFunc(spellings(name), func(key string) bool {
				value, has := s.Metadata[key]
				return has && slices.Contains(spellings(metadata.Get(name)), value)
			}) {
				return false
			}
		}
		unseen := last == "" || s.ID < last
		if query.Get("order") == "asc" {
			unseen = s.ID > last
		}
		return unseen && !s.StartedAt.Before(after) &&
			slices.Contains([]string{"", s.Template, s.Alias}, template) &&
			(states == "" || strings.Contains(states, s.State))
	}, nil
}
