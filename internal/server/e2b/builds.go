package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/files"
)

// The SDK builds a template in four steps: it asks for a build, uploads the files to copy, sends the steps, and polls.
//
// The uploads come before the image is known, so they go into a session of their own, the build's inbox. That gives them
// a bound and an end. The build has its inbox's id, so that each request about it comes to the same replica. The steps run
// in a second session, with the caller's rights and under policy like any other work, and its files become the template.

const (
	// inboxConversation and a template's name make the conversation of the inbox of its latest build.
	inboxConversation = "e2b.build/"
	uploadPath        = "/templates/upload"

	uploadsWithin = client.Duration(15 * time.Minute)
	buildWithin   = time.Hour
	// failureKeptFor is how long a failed build's inbox stays, so that its caller's next poll still comes to this replica.
	failureKeptFor = client.Duration(30 * time.Second)
)

var filesHash = regexp.MustCompile(`^[0-9a-f]{1,128}$`)

// uploadOf returns where an inbox has the archive with a hash.
func uploadOf(inboxID, hash string) (files.Path, error) {
	if !filesHash.MatchString(hash) {
		return files.Path{}, fault.Invalid("%.80q is not the hash of some files", hash)
	}
	return files.Path{SessionID: inboxID, Path: "/tmp/upload-" + hash}, nil
}

func (d *Door) buildRoutes() {
	d.handle(d.outer, "POST /v3/templates", d.requestBuild)
	d.handle(d.outer, "GET /templates/{name}/files/{hash}", d.offerUpload)
	d.handle(d.inner, "PUT "+uploadPath, func(c call) error {
		file, err := uploadOf(c.in.ID, c.r.URL.Query().Get("hash"))
		if err == nil {
			_, err = d.cfg.Files.Write(c.r.Context(), c.who, file, 0, c.r.Body)
		}
		if err != nil {
			return err
		}
		return c.answer(http.StatusOK, nil)
	})
	d.handle(d.outer, "POST /v2/templates/{name}/builds/{id}", d.startBuild)
	d.handle(d.outer, "GET /templates/{name}/builds/{id}/status", d.buildStatus)
	d.handle(d.outer, "GET /templates/aliases/{name}", func(c call) error {
		name := withoutUsualTag(c.r.PathValue("name"))
		if _, err := d.cfg.Sessions.Templates(c.r.Context(), c.who, string(c.who.Home()), ""); err != nil { // which asks policy
			return err
		}
		if _, err := d.requestFor(c.r.Context(), c.who, string(c.who.Home()), name); err != nil {
			return fault.NotFound("template", name)
		}
		return c.answer(http.StatusOK, newBuild{TemplateID: name})
	})
}

type newBuild struct {
	TemplateID string   `json:"templateID"`
	BuildID    string   `json:"buildID"`
	Public     bool     `json:"public"`
	Names      []string `json:"names"`
	Aliases    []string `json:"aliases"`
	Tags       []string `json:"tags"`
}

func (d *Door) requestBuild(c call) error {
	var req struct {
		// Older SDKs call the name an alias.
		Name, Alias string
		Tags        []string
		// These change nothing, since the profile has the limits.
		CPUCount, MemoryMB, MinFreeDiskMB json.RawMessage
	}
	if err := decode(c, &req); err != nil {
		return err
	}
	if len(req.Tags) > 0 {
		return unsupported("tag templates", "Give each version a name of its own.")
	}
	ctx, in := c.r.Context(), string(c.who.Home())
	name := withoutUsualTag(cmp.Or(req.Name, req.Alias))
	if err := d.checkTemplateName(c, in, name); err != nil {
		return err
	}
	if inForce, err := d.cfg.Sessions.Lookup(ctx, c.who, in, ""); err == nil && inForce.Profile.RunMode == client.ModeDevice {
		return unsupported("build a template while the profile in force runs on a device", "Put one with a sandbox in force.")
	}
	if earlier, err := d.inboxOf(c, name); err == nil { // as at E2B, a new build takes the place of one that is under way
		if _, err := d.cfg.Sessions.End(ctx, c.who, earlier, client.EndRequested); err != nil {
			return err
		}
	}
	inbox, err := d.cfg.Sessions.Open(ctx, c.who, client.SessionRequest{
		Scope:        in,
		Conversation: inboxConversation + name,
		Narrow:       &client.Narrowing{Egress: &client.Egress{Level: client.EgressNone}},
		Persistent:   new(false),
		Timeout:      uploadsWithin,
	})
	if err != nil {
		return err
	}
	names := []string{name}
	return c.answer(http.StatusAccepted, newBuild{TemplateID: name, BuildID: inbox.ID, Names: names, Aliases: names, Tags: []string{}})
}

// inboxOf returns the id of the live inbox of a template's build.
func (d *Door) inboxOf(c call, name string) (string, error) {
	in := string(c.who.Home())
	page, err := d.cfg.Sessions.List(c.r.Context(), c.who, client.SessionQuery{Scope: in, Conversation: inboxConversation + name})
	if err != nil {
		return "", err
	}
	for _, s := range page.Sessions {
		if s.Scope == in {
			return s.ID, nil
		}
	}
	return "", fault.NotFound("build of the template", name)
}

func (d *Door) offerUpload(c call) error {
	inboxID, err := d.inboxOf(c, c.r.PathValue("name"))
	if err != nil {
		return err
	}
	query := url.Values{"sandbox": {inboxID}, "hash": {c.r.PathValue("hash")}, "token": {d.cfg.Keys.sign(c.who.TokenID, inboxID)}}
	address := url.URL{Scheme: d.cfg.Scheme, Host: c.r.Host, Path: uploadPath, RawQuery: query.Encode()}
	return c.answer(http.StatusCreated, struct {
		Present bool   `json:"present"`
		URL     string `json:"url"`
	}{URL: address.String()})
}

// inbox returns that of the build that a request names, live or ended.
func (d *Door) inbox(c call) (*client.Session, error) {
	s, err := d.cfg.Sessions.Get(c.r.Context(), c.who, c.r.PathValue("id"), 0)
	if err == nil && s.Conversation != inboxConversation+c.r.PathValue("name") {
		return nil, fault.NotFound("build", s.ID)
	}
	return s, err
}

func (d *Door) startBuild(c call) error {
	var steps recipe
	if err := decode(c, &steps); err != nil {
		return err
	}
	if err := steps.check(); err != nil {
		return err
	}
	inbox, err := d.inbox(c)
	if err != nil {
		return err
	}
	if _, err := d.cfg.Sessions.SetTimeout(c.r.Context(), c.who, inbox.ID, client.Duration(buildWithin)); err != nil {
		return err
	}
	b := &build{status: building}
	if started, _ := d.builds.ContainsOrAdd(inbox.ID, b); !started {
		go d.runBuild(&builder{door: d, who: c.who, build: b, inbox: inbox, name: c.r.PathValue("name"), recipe: steps})
	}
	return c.answer(http.StatusAccepted, nil)
}

func (d *Door) runBuild(b *builder) {
	ctx, cancel := context.WithTimeoutCause(d.cfg.Draining, buildWithin, fault.New(client.EndTimeout, "the build took more than an hour"))
	defer cancel()
	err := b.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	// If these fail, each session ends at its time-out.
	clearing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if b.session.ID != "" {
		_, _ = d.cfg.Sessions.End(clearing, b.who, b.session.ID, client.EndRequested)
	}
	if err == nil {
		_, _ = d.cfg.Sessions.End(clearing, b.who, b.inbox.ID, client.EndRequested)
	} else {
		_, _ = d.cfg.Sessions.SetTimeout(clearing, b.who, b.inbox.ID, failureKeptFor)
	}
	b.build.finish(b.step, b.problemOf(clearing, err))
}

func (d *Door) buildStatus(c call) error {
	inbox, err := d.inbox(c)
	if err != nil {
		return err
	}
	name := c.r.PathValue("name")
	b, isKnown := d.builds.Get(inbox.ID)
	if !isKnown {
		b = d.inferBuild(c, inbox, name)
	}
	report := b.report(c.r.URL.Query().Get("logsOffset"))
	report.TemplateID = name
	report.BuildID = inbox.ID
	return c.answer(http.StatusOK, report)
}

// inferBuild says how a build stands that this broker has not run, or has forgotten.
func (d *Door) inferBuild(c call, inbox *client.Session, name string) *build {
	named, err := d.cfg.Sessions.Lookup(c.r.Context(), c.who, inbox.Scope, name)
	if err == nil && named.Template != nil {
		savedAt := named.Template.CreatedAt
		if savedAt.After(inbox.CreatedAt) && (inbox.EndedAt == nil || !savedAt.After(*inbox.EndedAt)) {
			return &build{status: ready}
		}
	}
	isUntriggered := inbox.ExpiresAt != nil && inbox.ExpiresAt.Sub(inbox.CreatedAt) <= time.Duration(uploadsWithin)
	if isUntriggered {
		return &build{status: waiting}
	}
	b := &build{}
	b.finish("", fault.WithHint(fault.New(client.CodeUnavailable, "the build failed long ago, or its broker has stopped"), "Build it again."))
	return b
}
