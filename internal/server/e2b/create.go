package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/session"
)

type newSandbox struct {
	TemplateID        string
	Timeout           *seconds
	Metadata, EnvVars map[string]string
	Internet          *bool `json:"allow_internet_access"`
	Network           network
	AutoPause         bool
	AutoResume        struct{ Enabled bool }
	AutoPauseMemory   *bool
	// Secure changes nothing, since each call needs a token.
	Secure       json.RawMessage
	Mcp          map[string]json.RawMessage
	VolumeMounts []json.RawMessage
}

func (d *Door) create(c call) error {
	var req newSandbox
	if err := decode(c, &req); err != nil {
		return err
	}
	if len(req.Mcp)+len(req.VolumeMounts) > 0 {
		return unsupported("have volumes or an MCP gateway", "Put what a sandbox needs into its profile's image and mounts.")
	}
	template := cmp.Or(req.TemplateID, baseTemplate)
	open, err := d.requestFor(c.r.Context(), c.who, cmp.Or(req.Metadata[scopeKey], string(c.who.Home())), template)
	if err != nil {
		return err
	}
	setTimeout(&open, req.Timeout)
	open.Env = req.EnvVars
	open.Labels = map[string]string{}
	maps.Copy(open.Labels, req.Metadata)
	open.Labels[templateLabel] = template
	open.SDK.AutoResume = req.AutoResume.Enabled
	open.SDK.PublicPorts = req.Network.AllowPublicTraffic
	if req.AutoPause {
		open.SDK.PausesAtDeadline = true
		open.SDK.StopsAtDeadline = !keepsProcesses(req.AutoPauseMemory)
		open.Persistent = new(true)
	}
	key := c.r.Header.Get("Idempotency-Key")
	if len(key) > 255 {
		return fault.Invalid("the idempotency key is longer than 255 bytes")
	}
	if key != "" {
		open.Conversation = "e2b:" + key
	}
	egress, err := req.Network.narrowing(req.Internet)
	if err != nil {
		return err
	}
	if egress != nil {
		open.Narrow = &client.Narrowing{Egress: egress}
	}
	box, err := d.open(c, open)
	if client.CodeOf(err) == client.CodeSessionDiffers {
		return fault.KeyReused(key)
	}
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, box)
}

// requestFor returns the request for a session in a scope, with what the SDK calls a template.
func (d *Door) requestFor(ctx context.Context, who guard.Principal, in, template string) (open session.Request, _ error) {
	open.Scope = in
	open.SDK.UserAlias = usualUser
	name := withoutUsualTag(template)
	if name == baseTemplate {
		return open, nil
	}
	named, err := d.cfg.Sessions.Lookup(ctx, who, in, name)
	if err != nil && strings.HasPrefix(name, "code-interpreter") {
		return open, errNoInterpreter
	}
	open.Profile = named.Profile.Name
	if named.Template != nil {
		open.From = name
		open.SDK.Launch = named.Template.Origin.Launch
	}
	return open, err
}

// withoutUsualTag drops the tag that a template has at E2B if it was given none.
func withoutUsualTag(name string) string { return strings.TrimSuffix(name, ":default") }

// setTimeout gives a new session its time-out. As at E2B, one that resumes by itself then has five minutes at least.
func setTimeout(open *session.Request, timeout *seconds) {
	open.Timeout = max(timeoutOr(timeout), 1)
	open.SDK.Timeout = max(open.Timeout, timeoutOr(nil))
}

func timeoutOr(given *seconds) client.Duration {
	return cmp.Or(given, new(seconds(defaultTimeout))).duration()
}

func (d *Door) open(c call, req session.Request) (*sandbox, error) {
	req.Wait = new(startWithin)
	s, err := d.cfg.Sessions.OpenWith(c.r.Context(), c.who, req)
	if err != nil {
		return nil, err
	}
	const isNew = true
	return d.withKeys(c, s, isNew)
}
