// Package links makes and serves links: URLs by which a browser reaches a port or a file of a session.
//
// A link's host name is its secret, so each has an origin of its own. A visit is decided twice. Policy is asked whether
// the visitor may use the link. The port or the file is then reached as the link's maker would reach it, so a link never
// gives more than its maker still has.
package links

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/state/vault"
	"github.com/remit-exec/remit/policies"
)

const (
	usuallyLasts  = 24 * time.Hour
	lastsAtMost   = 30 * 24 * time.Hour
	maxPerSession = 100
	pageSize      = 200
)

// Store keeps the links.
type Store interface {
	Link(ctx context.Context, id string) (store.Link, error)
	LinkByDigest(ctx context.Context, digest string) (store.Link, error)
	Links(ctx context.Context, f store.LinkFilter, limit int) ([]store.Link, error)
}

// Sessions has the sessions that links lead to.
type Sessions interface {
	Find(ctx context.Context, p guard.Principal, id string) (session.Ref, error)
	Dial(ctx context.Context, p guard.Principal, id string, side client.Side, port uint16,
		use func(context.Context, io.ReadWriteCloser)) error
}

// Files reads the files that links lead to.
type Files interface {
	Stat(ctx context.Context, p guard.Principal, at files.Path) (*client.FileInfo, error)
	Read(ctx context.Context, p guard.Principal, at files.Path, w io.Writer) error
}

// Config is what a [Service] works with.
type Config struct {
	Store    Store
	Audit    *audit.Log
	Guard    *guard.Guard
	Vault    *vault.Vault
	Sessions Sessions
	Files    Files
	Changes  change.Publisher
	// Resolve checks a scope that a caller has named.
	Resolve func(ctx context.Context, p guard.Principal, text string) (scope.Scope, error)
	Site    Site
}

// Service makes and serves links.
type Service struct {
	store    Store
	audit    *audit.Log
	guard    *guard.Guard
	vault    *vault.Vault
	sessions Sessions
	files    Files
	changes  change.Publisher
	resolve  func(ctx context.Context, p guard.Principal, text string) (scope.Scope, error)
	site     Site
	limits   visitLimits
}

// New returns a service.
func New(cfg Config) *Service {
	return &Service{
		store:    cfg.Store,
		audit:    cfg.Audit,
		guard:    cfg.Guard,
		vault:    cfg.Vault,
		sessions: cfg.Sessions,
		files:    cfg.Files,
		changes:  cfg.Changes,
		resolve:  cfg.Resolve,
		site:     cfg.Site,
		limits:   newVisitLimits(),
	}
}

// Create makes a link.
func (s *Service) Create(ctx context.Context, p guard.Principal, sessionID string, req client.LinkRequest) (*client.Link, error) {
	if err := s.checkRequest(req); err != nil {
		return nil, err
	}
	ref, err := s.sessions.Find(ctx, p, sessionID)
	if err != nil {
		return nil, err
	}
	row := s.newRow(p, ref, req)
	if err := s.insert(ctx, p, ref, row); err != nil {
		return nil, err
	}
	return new(s.view(ctx, row)), nil
}

// insert stores a new link, if policy allows it.
func (s *Service) insert(ctx context.Context, p guard.Principal, ref session.Ref, row store.Link) error {
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, requestOf(policies.LinkCreate, ref, row, p)); err != nil {
		return err
	}
	if err := s.checkTarget(ctx, b, p, ref, row); err != nil {
		return err
	}
	record(b, "link.created", p, row)
	return b.Commit(ctx, func(tx store.Tx) error {
		others, err := tx.Links(ctx, store.LinkFilter{In: row.Scope, SessionID: row.SessionID}, maxPerSession)
		if len(others) == maxPerSession {
			problem := fault.New(client.CodeQuotaExceeded, "session %s has %d links already", ref.ID, maxPerSession)
			return fault.WithHint(problem, "Revoke one, or use one again.")
		}
		return cmp.Or(err, tx.InsertLink(ctx, row))
	})
}

var errOff = fault.WithHint(
	fault.New(client.CodeNotSupported, "links are off, since this broker is reached from elsewhere and has no domain for them"),
	"The service administrator can set links.domain. `remit port-forward` needs none.")

func (s *Service) checkRequest(req client.LinkRequest) error {
	switch lasts := time.Duration(req.ExpiresIn); {
	case s.site.Domain == "":
		return errOff
	case (req.Port == 0) == (req.Path == ""):
		return fault.Invalid("a link has either a port or a path")
	case lasts != 0 && (lasts < time.Second || lasts > lastsAtMost):
		return fault.Invalid("expiresIn is from 1s to 30d")
	}
	return nil
}

func (s *Service) newRow(p guard.Principal, ref session.Ref, req client.LinkRequest) store.Link {
	row := store.Link{
		ID:        ids.New(ids.Link),
		Scope:     ref.Scope,
		SessionID: ref.ID,
		Port:      req.Port,
		Path:      req.Path,
		SignIn:    req.SignIn,
		CreatedBy: p.String(),
		CreatedAt: store.Now(),
	}
	row.ExpiresAt = row.CreatedAt.Add(cmp.Or(time.Duration(req.ExpiresIn), usuallyLasts))
	row.ExpiresAt = p.Through(row).ExpiresAt
	row.Digest = guard.Digest(s.labelOf(row))
	return row
}

// checkTarget refuses a link that could not work. A port need not be open yet.
func (s *Service) checkTarget(ctx context.Context, b *audit.Batch, p guard.Principal, ref session.Ref, row store.Link) error {
	if row.IsForAnyPort() { // each port is decided when it is visited
		return ref.CheckNotEnded(ctx)
	}
	if row.Port != 0 {
		return cmp.Or(s.guard.Check(ctx, b, p, ref.PortRequest(client.SideExec, uint16(row.Port))), ref.CheckNotEnded(ctx))
	}
	file, err := s.files.Stat(ctx, p, fileOf(row))
	if err == nil && file.Type == client.TypeDir {
		problem := fault.Invalid("%.200q is a folder", row.Path)
		return fault.WithHint(problem, "Link to an archive of it, or to the port of a server that shows it.")
	}
	return err
}

func fileOf(row store.Link) files.Path {
	return files.Path{SessionID: row.SessionID, Side: client.SideExec, Path: row.Path}
}

func requestOf(action policies.Action, ref session.Ref, row store.Link, maker guard.Principal) guard.Request {
	request := ref.Request(action)
	request.Target = summaryOf(row)
	request.Link = &policies.Link{
		Port:      row.Port,
		Path:      row.Path,
		AnyPort:   row.IsForAnyPort(),
		OnDevice:  ref.Profile.RunMode == client.ModeDevice,
		SignIn:    row.SignIn,
		Lasts:     row.ExpiresAt.Sub(row.CreatedAt).Seconds(),
		CreatedBy: maker.Facts(),
	}
	return request
}

// requestAbout is requestOf for a link that is stored.
func (s *Service) requestAbout(ctx context.Context, action policies.Action, row store.Link) (guard.Request, error) {
	maker := s.guard.Named(ctx, row.CreatedBy, row.Scope.Org())
	ref, err := s.sessions.Find(ctx, anonymous(row), row.SessionID)
	if err != nil {
		return guard.Request{}, err
	}
	return requestOf(action, ref, row, maker), nil
}

func anonymous(row store.Link) guard.Principal {
	return guard.Principal{Kind: client.PrincipalVisitor, Org: row.Scope.Org()}
}

func summaryOf(row store.Link) string {
	if row.IsForAnyPort() {
		return row.ID + " to any port"
	}
	if row.Port != 0 {
		return fmt.Sprintf("%s to port %d", row.ID, row.Port)
	}
	return fmt.Sprintf("%s to %s", row.ID, row.Path)
}

// details is what the audit log holds of a link. It leaves out the URL, which is a secret.
type details struct {
	LinkID    string    `json:"linkId"`
	Port      int       `json:"port,omitempty"`
	Path      string    `json:"path,omitempty"`
	SignIn    bool      `json:"signIn,omitempty"`
	ExpiresAt time.Time `json:"expiresAt"`
}

func record(b *audit.Batch, kind string, p guard.Principal, row store.Link) {
	entry := audit.Entry{Kind: kind, Principal: p.String(), Scope: row.Scope, SessionID: row.SessionID, Summary: summaryOf(row)}
	audit.Add(b, entry, details{row.ID, row.Port, row.Path, row.SignIn, row.ExpiresAt})
}

func (s *Service) view(ctx context.Context, row store.Link) client.Link {
	address := s.originOf(s.labelOf(row))
	if row.IsForAnyPort() {
		address.Host = "PORT-" + row.SessionID + "." + s.portsOf(row).Domain
	}
	address.Path = "/"
	if row.Path != "" {
		address.Path += path.Base(row.Path)
	}
	visit, err := s.requestAbout(ctx, policies.LinkVisit, row)
	return client.Link{
		ID:        row.ID,
		URL:       address.String(),
		SessionID: row.SessionID,
		Scope:     string(row.Scope),
		Port:      row.Port,
		Path:      row.Path,
		AnyPort:   row.IsForAnyPort(),
		SignIn:    err == nil && !s.guard.May(ctx, anonymous(row), visit),
		CreatedBy: row.CreatedBy,
		CreatedAt: row.CreatedAt,
		ExpiresAt: row.ExpiresAt,
	}
}

// List returns one page of links. A link's URL is its secret, so the page has only those whose scopes p may read links in.
func (s *Service) List(ctx context.Context, p guard.Principal, q client.LinkQuery) (*client.LinkPage, error) {
	request, err := s.listRequest(ctx, p, q)
	if err == nil {
		err = s.guard.Authorize(ctx, p, request)
	}
	if err != nil {
		return nil, err
	}
	rows, err := s.store.Links(ctx, store.LinkFilter{In: request.Scope, SessionID: request.SessionID, Before: q.Cursor}, pageSize)
	if err != nil {
		return nil, err
	}
	page := &client.LinkPage{Links: []client.Link{}}
	for _, row := range rows {
		if s.guard.May(ctx, p, guard.Request{Action: policies.LinkRead, Scope: row.Scope}) {
			page.Links = append(page.Links, s.view(ctx, row))
		}
	}
	if len(rows) == pageSize {
		page.Next = rows[pageSize-1].ID
	}
	return page, nil
}

func (s *Service) listRequest(ctx context.Context, p guard.Principal, q client.LinkQuery) (guard.Request, error) {
	if q.SessionID == "" {
		in, err := s.resolve(ctx, p, q.Scope)
		return guard.Request{Action: policies.LinkRead, Scope: in}, err
	}
	ref, err := s.sessions.Find(ctx, p, q.SessionID)
	return ref.Request(policies.LinkRead), err
}

// Revoke ends a link, and returns once this broker has cut what is open through it.
func (s *Service) Revoke(ctx context.Context, p guard.Principal, id string) (*client.Link, error) {
	row, err := s.store.Link(ctx, id)
	if errors.Is(err, store.ErrNotFound) || (err == nil && !p.ReachesSession(row.SessionID, row.Scope)) {
		return nil, fault.NotFound("link", id)
	}
	if err != nil {
		return nil, err
	}
	request, err := s.requestAbout(ctx, policies.LinkRevoke, row)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, request); err != nil {
		return nil, err
	}
	record(b, "link.revoked", p, row)
	if err := b.Commit(ctx, func(tx store.Tx) error { return tx.DeleteLink(ctx, id) }); err != nil {
		return nil, err
	}
	finish := s.changes.Publish(context.WithoutCancel(ctx), change.Access{})
	finish()
	return new(s.view(ctx, row)), nil
}
