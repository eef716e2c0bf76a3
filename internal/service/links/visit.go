package links

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"path"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// listenWithin is how long a visit waits for a port to open. A session that has just woken is still starting its server.
const listenWithin = 10 * time.Second

// Link is one that a request has named, and that has not expired.
type Link struct {
	// Origin is the link's own.
	Origin  *url.URL
	service *Service
	// row has the port that the request has named, if the link is for any.
	row          store.Link
	isForAnyPort bool
}

// Find returns the link that has a label.
func (s *Service) Find(ctx context.Context, label string) (*Link, error) {
	address, isForAnyPort := parseAnyPort(label)
	row, err := s.store.LinkByDigest(ctx, guard.Digest(cmp.Or(address.secret, label)))
	if err == nil && (row.IsForAnyPort() != isForAnyPort || row.SessionID != SessionOf(label)) {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, guard.UnknownLink(err)
	}
	if !store.Now().Before(row.ExpiresAt) {
		return nil, fault.New(client.CodeLinkNotValid, "this link expired at %s", row.ExpiresAt.Format(time.RFC3339))
	}
	row.Port = cmp.Or(row.Port, address.port)
	return &Link{Origin: s.originOf(label), service: s, row: row, isForAnyPort: isForAnyPort}, nil
}

// visitRequest returns what policy is asked about a visit.
func (l *Link) visitRequest(ctx context.Context) (guard.Request, error) {
	request, err := l.service.requestAbout(ctx, policies.LinkVisit, l.row)
	if err == nil {
		request.Link.AnyPort = l.isForAnyPort
	}
	return request, err
}

// Port returns the port that it leads to, or 0 if it leads to a file.
func (l *Link) Port() int { return l.row.Port }

// Org returns that of its session.
func (l *Link) Org() string { return l.row.Scope.Org() }

// FileName returns the last part of its file's path.
func (l *Link) FileName() string { return path.Base(l.row.Path) }

// Visit is one request through a link, which policy has allowed.
type Visit struct {
	link  *Link
	maker guard.Principal
	// SignedIn says that the visitor is.
	SignedIn bool
	// End must be called when the request is over.
	End func()
}

// Admit decides a request from a browser that has a pass, or "". The context ends when the visit may no longer go on.
func (l *Link) Admit(ctx context.Context, pass string) (context.Context, *Visit, error) {
	s := l.service
	visitor := l.visitorWith(ctx, pass)
	visit := &Visit{link: l, SignedIn: visitor.Kind != client.PrincipalVisitor}
	leave, err := s.limits.enter(ctx, audience{l.row.SessionID, visit.SignedIn})
	if err != nil {
		return nil, nil, err
	}
	ctx, stop, err := visit.hold(ctx, visitor)
	if err != nil {
		leave()
		return nil, nil, err
	}
	visit.End = func() {
		stop()
		leave()
	}
	return ctx, visit, nil
}

func (v *Visit) hold(ctx context.Context, visitor guard.Principal) (_ context.Context, stop func(), _ error) {
	s, row := v.link.service, v.link.row
	maker, err := s.guard.MakerOf(ctx, row)
	if err != nil {
		return nil, nil, err
	}
	v.maker = maker.Through(row)
	request, err := v.link.visitRequest(ctx)
	if err != nil {
		return nil, nil, err
	}
	return s.guard.Hold(ctx, visitor.Through(row), request)
}

// Dial connects to the link's port, and passes the connection to use.
func (v *Visit) Dial(ctx context.Context, use func(context.Context, io.ReadWriteCloser)) error {
	row := v.link.row
	var giveUpAt time.Time
	for retry := backoff.New(100*time.Millisecond, 2*time.Second); ; retry.Wait(ctx) {
		err := v.link.service.sessions.Dial(ctx, v.maker, row.SessionID, client.SideExec, uint16(row.Port), use)
		if giveUpAt.IsZero() { // only now, since waking the session may have taken long
			giveUpAt = time.Now().Add(listenWithin)
		}
		if client.CodeOf(err) != client.CodePortClosed || ctx.Err() != nil || time.Now().After(giveUpAt) {
			return err
		}
	}
}

// Read copies the link's file, as it is now, to w.
func (v *Visit) Read(ctx context.Context, w io.Writer) error {
	return v.link.service.files.Read(ctx, v.maker, fileOf(v.link.row), w)
}
