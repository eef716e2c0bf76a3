package links

import (
	"cmp"
	"context"
	"crypto/hmac"
	"net"
	"regexp"
	"slices"
	"strconv"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// E2B's SDK makes a port's host name by itself, as PORT-SESSION.DOMAIN, from a domain that it is given for the session. So
// its sessions have one link for all their ports. On HTTP that domain begins with the link's secret. A wildcard certificate
// covers only one label, so on HTTPS the name has only the session's id. That is no secret: any other link's name has it too.

var anyPortLabel = regexp.MustCompile(`^([1-9]\d{0,4})-(ses_[0-9a-z]+)(?:\.([0-9a-z-]+))?$`)

// Ports says how a session's ports are reached.
type Ports struct {
	// Domain may end in a port.
	Domain string
	// Token, if visitors must be signed in, admits those who show it. It is empty otherwise.
	Token string
}

// CreateForAnyPort makes the link to all the ports of a session's sandbox. Unless public says otherwise, visitors must sign in or
// show its token where its name has no secret.
func (s *Service) CreateForAnyPort(ctx context.Context, p guard.Principal, sessionID string, public *bool) (Ports, error) {
	ref, err := s.sessions.Find(ctx, p, sessionID)
	switch {
	case err != nil:
		return Ports{}, err
	case s.site.Domain == "":
		return Ports{}, errOff
	case ref.Profile.RunMode == client.ModeDevice:
		return Ports{}, fault.New(client.CodeNotSupported, "no link leads to all the ports of a device")
	}
	signIn := !*cmp.Or(public, new(s.hasSecretDomains()))
	row := s.newRow(p, ref, client.LinkRequest{SignIn: signIn, ExpiresIn: client.Duration(lastsAtMost)})
	if !s.hasSecretDomains() {
		row.Digest = guard.Digest(row.SessionID)
	}
	if err := s.insert(ctx, p, ref, row); err != nil {
		return Ports{}, err
	}
	return s.portsOf(row), nil
}

// PortsOf returns how a session's ports are reached, if it has a link to them all and p may read that.
func (s *Service) PortsOf(ctx context.Context, p guard.Principal, ref session.Ref) (_ Ports, found bool, _ error) {
	if s.site.Domain == "" {
		return Ports{}, false, nil
	}
	rows, err := s.store.Links(ctx, store.LinkFilter{In: ref.Scope, SessionID: ref.ID}, maxPerSession)
	i := slices.IndexFunc(rows, store.Link.IsForAnyPort)
	if i < 0 || !s.guard.May(ctx, p, ref.Request(policies.LinkRead)) {
		return Ports{}, false, err
	}
	return s.portsOf(rows[i]), true, nil
}

func (s *Service) hasSecretDomains() bool { return s.site.Broker().Scheme != "https" }

func (s *Service) portsOf(row store.Link) Ports {
	ports := Ports{Domain: s.site.Domain}
	if s.hasSecretDomains() {
		ports.Domain = s.labelOf(row) + "." + ports.Domain
	}
	if port := s.site.Broker().Port(); port != "" {
		ports.Domain = net.JoinHostPort(ports.Domain, port)
	}
	if row.SignIn {
		ports.Token = s.tokenOf(row)
	}
	return ports
}

func (s *Service) tokenOf(row store.Link) string { return s.secret("link token 1 " + row.ID) }

// anyPortAddress is what a label for one port of a link to them all says.
type anyPortAddress struct {
	port      int
	sessionID string
	// secret is what the link is found by.
	secret string
}

func parseAnyPort(label string) (_ anyPortAddress, is bool) {
	match := anyPortLabel.FindStringSubmatch(label)
	if match == nil {
		return anyPortAddress{}, false
	}
	port, err := strconv.ParseUint(match[1], 10, 16)
	address := anyPortAddress{port: int(port), sessionID: match[2], secret: match[3]}
	if address.secret == "" {
		address.secret = address.sessionID
	}
	return address, err == nil
}

// ShowToken has the request count as one that needs no sign-in, if the token is the link's.
func (l *Link) ShowToken(token string) {
	if l.isForAnyPort && hmac.Equal([]byte(token), []byte(l.service.tokenOf(l.row))) {
		l.row.SignIn = false
	}
}

// AdmitSigned decides a request for a session's file whose URL has been signed with a token of p's. That is a link too, but
// one that the broker first hears of when it is used.
func (s *Service) AdmitSigned(ctx context.Context, p guard.Principal, ref session.Ref, path string, isUpload bool) error {
	row := store.Link{ID: "a signed URL", Scope: ref.Scope, SessionID: ref.ID, Path: path}
	request := requestOf(policies.LinkVisit, ref, row, p)
	request.Link.Upload = isUpload
	return s.guard.Authorize(ctx, anonymous(row), request)
}
