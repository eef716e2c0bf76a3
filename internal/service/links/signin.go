package links

import (
	"context"
	"encoding/base64"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// The console's cookie never reaches a link's origin. So the console gives a signed-in browser a ticket, in a URL at that
// origin, and the ticket is exchanged there for a pass, in a cookie. Each is sealed for one link, and stands for the
// browser's sign-in for as long as that lasts.

// EntrancePath is where a link's origin takes a ticket. Requests for it never reach the session.
const EntrancePath = "/.remit/sign-in"

const ticketLasts = 5 * time.Minute

type proofKind string

const (
	ticket proofKind = "ticket"
	pass   proofKind = "pass"
)

func (l *Link) binding(kind proofKind) string { return "link " + string(kind) + " 1 " + l.row.ID }

func (l *Link) seal(kind proofKind, signIn string, lasts time.Duration) string {
	text := signIn + " " + strconv.FormatInt(time.Now().Add(lasts).Unix(), 10)
	return base64.RawURLEncoding.EncodeToString(l.service.vault.Seal(text, l.binding(kind)))
}

// open returns the digest of the sign-in that a ticket or a pass stands for.
func (l *Link) open(kind proofKind, proof string) (signIn string, valid bool) {
	sealed, _ := base64.RawURLEncoding.DecodeString(proof) // what is malformed does not open
	text, err := l.service.vault.Open(sealed, l.binding(kind))
	signIn, until, _ := strings.Cut(text, " ")
	seconds, _ := strconv.ParseInt(until, 10, 64)
	return signIn, err == nil && time.Now().Unix() < seconds
}

// Invitation is what the console shows a person who is about to open a link.
type Invitation struct {
	client.Link
	// Entrance signs their browser in at the link's origin.
	Entrance string
}

// Invite returns the way into a link for p, whose browser's sign-in has a secret. next is the path to go on to.
func (l *Link) Invite(ctx context.Context, p guard.Principal, signInSecret, next string) (*Invitation, error) {
	if !p.Reaches(l.row.Scope) {
		return nil, fault.WithHint(fault.New(client.CodeForbidden, "this link belongs to another org"), "Sign in as a member of that org.")
	}
	request, err := l.visitRequest(ctx)
	if err == nil {
		err = l.service.guard.Authorize(ctx, p, request)
	}
	if err != nil {
		return nil, err
	}
	entrance := *l.Origin
	entrance.Path = EntrancePath
	entrance.RawQuery = url.Values{"ticket": {l.seal(ticket, guard.Digest(signInSecret), ticketLasts)}, "next": {next}}.Encode()
	return &Invitation{l.service.view(ctx, l.row), entrance.String()}, nil
}

// PassFor returns the pass that a ticket is exchanged for.
func (l *Link) PassFor(proof string) (string, error) {
	signIn, valid := l.open(ticket, proof)
	if !valid {
		return "", fault.WithHint(fault.New(client.CodeForbidden, "this sign-in has expired, or is for another link"), "Open the link again.")
	}
	return l.seal(pass, signIn, guard.SignInLasts), nil
}

// visitorWith returns who has a pass. Without a valid one they are an anonymous visitor.
func (l *Link) visitorWith(ctx context.Context, proof string) guard.Principal {
	if signIn, valid := l.open(pass, proof); valid {
		if p, err := l.service.guard.SignedInAs(ctx, signIn); err == nil {
			return p
		}
	}
	return anonymous(l.row)
}
