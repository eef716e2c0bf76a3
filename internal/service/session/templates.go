package session

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/policies"
)

// TemplateRequest is a request to save a template, with what only E2B's SDK can ask for.
type TemplateRequest struct {
	client.TemplateRequest
	// Launch, unless it is nil, replaces the session's own.
	Launch *store.Launch `json:"launch,omitempty"`
}

// SaveTemplate saves the files of a session's exec side as a template.
func (s *Service) SaveTemplate(ctx context.Context, p guard.Principal, req client.TemplateRequest) (*client.Template, error) {
	return s.SaveTemplateWith(ctx, p, TemplateRequest{TemplateRequest: req})
}

// SaveTemplateWith is [Service.SaveTemplate] for a front door that asks for more than the API can.
func (s *Service) SaveTemplateWith(ctx context.Context, p guard.Principal, req TemplateRequest) (*client.Template, error) {
	if err := scope.CheckName(req.Name); err != nil {
		return nil, fault.Invalid("%v", err)
	}
	if ids.PrefixOf(req.Name) == ids.Session {
		return nil, fault.Invalid("%q would be taken for the id of a session; choose another name", req.Name)
	}
	here := func() (*client.Template, error) { return s.saveTemplateHere(ctx, p, req) }
	return atHolder(ctx, s, conversation{}, templateCall, forwarded[TemplateRequest]{p, req}, here)
}

func (s *Service) saveTemplateHere(ctx context.Context, p guard.Principal, req TemplateRequest) (*client.Template, error) {
	ref, err := s.Find(ctx, p, req.SessionID)
	if err != nil {
		return nil, err
	}
	owner, err := s.resolveConversation(ctx, p, cmp.Or(req.Scope, string(ref.Scope)), "")
	if err != nil {
		return nil, err
	}
	in := owner.scope
	b := s.audit.Begin()
	defer b.Close(ctx)
	from, err := s.sessionAsSource(ctx, b, p, ref.ID, in.Org())
	if err != nil {
		return nil, err
	}
	err = cmp.Or(s.checkIsHere(ctx, from), s.checkSpace())
	if err == nil {
		err = s.checkMaySave(ctx, b, p, in, req.TemplateRequest, from)
	}
	if err != nil {
		return nil, err
	}

	copies, err := s.copyDisks(ctx, from, []client.Side{client.SideExec})
	if err != nil {
		return nil, err
	}
	defer closeAll(ctx, copies)
	if err := copies[0].DropSnapshots(ctx); err != nil { // they hold what was deleted so as not to be shared
		return nil, err
	}
	row := &copies[0].Row
	row.Scope = in
	row.Side = ""
	row.Template = req.Name
	row.Origin = &store.Origin{
		SessionID: ref.ID,
		Profile:   from.profile,
		By:        p.String(),
		UserAlias: from.sdk.UserAlias,
		Launch:    *cmp.Or(req.Launch, &from.sdk.Launch),
	}
	auditTemplate(b, "template.saved", p, *row)
	if err := s.storeTemplate(ctx, b, copies[0], req.Replace); err != nil {
		return nil, err
	}
	s.disks.Settle(ctx, row.ID)
	return new(templateView(*row)), nil
}

// checkMaySave also spares the copy if the name is taken.
func (s *Service) checkMaySave(
	ctx context.Context, b *audit.Batch, p guard.Principal, in scope.Scope, req client.TemplateRequest, from *source,
) error {
	request := templateRequest(policies.TemplateSave, in, req.Name)
	request.Template.From = &from.facts
	if err := s.guard.Check(ctx, b, p, request); err != nil {
		return err
	}
	if req.Replace {
		return s.guard.Check(ctx, b, p, templateRequest(policies.TemplateDelete, in, req.Name))
	}
	switch _, err := s.store.Template(ctx, in, req.Name); {
	case err == nil:
		return errTemplateExists(in, req.Name)
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	return nil
}

func templateRequest(action policies.Action, in scope.Scope, name string) guard.Request {
	return guard.Request{Action: action, Scope: in, Target: name, Template: &policies.Template{Name: name}}
}

func errTemplateExists(in scope.Scope, name string) error {
	return fault.New(client.CodeTemplateExists, "%s has a template %q already", in, name)
}

func (s *Service) storeTemplate(ctx context.Context, b *audit.Batch, c *disk.Copy, replace bool) error {
	row := c.Row
	demand := disk.Demand{Org: row.Scope.Org(), Copies: []*disk.Copy{c}}
	if old, err := s.store.Template(ctx, row.Scope, row.Template); err == nil && replace {
		demand.Freed = old.Bytes
	}
	if err := s.admitDisks(ctx, &demand); err != nil {
		return err
	}
	var replaced []store.Disk
	err := b.Commit(ctx, func(tx store.Tx) error {
		old, err := tx.Template(ctx, row.Scope, row.Template)
		if err == nil && replace {
			replaced, err = tx.DeleteDisk(ctx, old)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return c.Insert(ctx, tx, demand.Quota)
	})
	if errors.Is(err, store.ErrDuplicate) {
		return errTemplateExists(row.Scope, row.Template)
	}
	if err == nil {
		s.collect(ctx, replaced)
		s.disks.EvictFor(ctx, demand)
	}
	return err
}

func auditTemplate(b *audit.Batch, kind string, p guard.Principal, row store.Disk) {
	entry := audit.Entry{Kind: kind, Principal: p.String(), Scope: row.Scope, Summary: row.Template}
	audit.Add(b, entry, templateView(row))
}

func templateView(row store.Disk) client.Template {
	return client.Template{
		Name:      row.Template,
		Scope:     string(row.Scope),
		SessionID: row.Origin.SessionID,
		Image:     row.Origin.Profile.Image,
		Bytes:     row.Bytes,
		CreatedAt: row.CreatedAt,
	}
}

// Templates returns one page of the templates within a scope, and of those above it, which its sessions can start from.
func (s *Service) Templates(ctx context.Context, p guard.Principal, within, cursor string) (*client.TemplatePage, error) {
	in, err := s.catalog.Resolve(ctx, p, within)
	if err != nil {
		return nil, err
	}
	if err := s.guard.Authorize(ctx, p, guard.Request{Action: policies.TemplateRead, Scope: in}); err != nil {
		return nil, err
	}
	rows, err := s.store.Templates(ctx, store.TemplateFilter{In: in, Above: true, Before: cursor}, pageSize)
	if err != nil {
		return nil, err
	}
	page := &client.TemplatePage{Templates: []client.Template{}}
	for _, row := range rows {
		page.Templates = append(page.Templates, templateView(row))
	}
	if len(rows) == pageSize {
		page.Next = rows[pageSize-1].ID
	}
	return page, nil
}

// Named is what a name means in a scope, where a profile comes before a template.
type Named struct {
	// Profile is the one with that name, or else the one that the template was saved under.
	Profile client.Profile
	// Template is nil if the name is a profile's.
	Template *store.Disk
}

// Lookup returns what a name means in a scope. The empty name is that of the profile in force. Only whoever may open
// a session there is told that it means nothing.
func (s *Service) Lookup(ctx context.Context, p guard.Principal, in, name string) (Named, error) {
	chat, err := s.resolveConversation(ctx, p, in, "")
	if err != nil {
		return Named{}, err
	}
	terms, noProfile := s.catalog.Terms(ctx, chat.scope, name)
	if noProfile == nil {
		return Named{Profile: terms.Profile}, nil
	}
	row, err := s.nearestTemplate(ctx, chat.scope, name)
	if errors.Is(err, store.ErrNotFound) || strings.HasPrefix(name, store.EnvironmentPrefix) {
		refusal := s.guard.Authorize(ctx, p, guard.Request{Action: policies.SessionOpen, Scope: chat.scope})
		return Named{}, cmp.Or(refusal, noProfile)
	}
	if err != nil {
		return Named{}, err
	}
	return Named{Profile: row.Origin.Profile, Template: &row}, nil
}

// nearestTemplate returns the scope's own template with a name, or else that of the nearest scope above it.
func (s *Service) nearestTemplate(ctx context.Context, in scope.Scope, name string) (store.Disk, error) {
	for _, owner := range in.Lineage() {
		if row, err := s.store.Template(ctx, owner, name); !errors.Is(err, store.ErrNotFound) {
			return row, err
		}
	}
	return store.Disk{}, store.ErrNotFound
}

// DeleteTemplate deletes the template with a name: that of a scope, or else the only one within the scope.
func (s *Service) DeleteTemplate(ctx context.Context, p guard.Principal, within, name string) (*client.Template, error) {
	in, err := s.catalog.Resolve(ctx, p, within)
	if err != nil {
		return nil, err
	}
	row, err := s.templateWithin(ctx, in, name, within != "")
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, templateRequest(policies.TemplateDelete, row.Scope, name)); err != nil {
		return nil, err
	}
	auditTemplate(b, "template.deleted", p, row)
	var deleted []store.Disk
	err = b.Commit(ctx, func(tx store.Tx) (err error) {
		deleted, err = tx.DeleteDisk(ctx, row)
		if err == nil && len(deleted) == 0 {
			return errNoTemplate(name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	s.collect(ctx, deleted)
	return new(templateView(row)), nil
}

// templateWithin returns the only template with a name within a scope. With exactly, it must be the scope's own.
func (s *Service) templateWithin(ctx context.Context, in scope.Scope, name string, exactly bool) (store.Disk, error) {
	if strings.HasPrefix(name, store.EnvironmentPrefix) {
		return store.Disk{}, errNoTemplate(name)
	}
	if exactly {
		row, err := s.store.Template(ctx, in, name)
		if errors.Is(err, store.ErrNotFound) {
			return row, errNoTemplate(name)
		}
		return row, err
	}
	rows, err := s.store.Templates(ctx, store.TemplateFilter{In: in, Name: name}, 2)
	switch {
	case err != nil || len(rows) == 0:
		return store.Disk{}, cmp.Or(err, errNoTemplate(name))
	case len(rows) > 1:
		return store.Disk{}, fault.WithHint(fault.Invalid("several scopes have a template %q", name), "Say which scope's is meant.")
	}
	return rows[0], nil
}

func errNoTemplate(name string) error {
	return fault.WithHint(fault.NotFound("template", name), "`remit template list` shows those that there are.")
}

// templateAsSource returns the template that a name means in a scope: the scope's own, or else that of the nearest scope
// above it. Failing those it is the org's only one of that name, which the built-in policy then refuses.
func (s *Service) templateAsSource(ctx context.Context, in scope.Scope, name string) (*source, error) {
	if s.disks == nil {
		problem := fault.New(client.CodeNotSupported, "there is no template %q, as this broker lives for one job", name)
		return nil, fault.WithHint(problem, "Templates need a broker that stays: see `remit serve`.")
	}
	if strings.HasPrefix(name, store.EnvironmentPrefix) {
		return nil, errNoTemplate(name)
	}
	row, err := s.nearestTemplate(ctx, in, name)
	if errors.Is(err, store.ErrNotFound) {
		row, err = s.templateWithin(ctx, scope.Scope(in.Org()), name, false)
	}
	if client.CodeOf(err) == client.CodeInvalidRequest {
		err = errNoTemplate(name)
	}
	if err != nil {
		return nil, err
	}
	sdk := store.SDK{UserAlias: row.Origin.UserAlias, Launch: row.Origin.Launch}
	return &source{id: row.ID, profile: row.Origin.Profile, sdk: sdk, facts: policies.From{
		Kind:    "template",
		Name:    name,
		Scope:   guard.ScopeFacts(row.Scope),
		Profile: *guard.ProfileFacts(&row.Origin.Profile),
	}}, nil
}
