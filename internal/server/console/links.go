package console

import (
	"strconv"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/policies"
)

// LinkSignInPath returns the path of the page that lets a browser into the link with a label, and on to a page there.
func LinkSignInPath(label, next string) string { return link("link", "label", label, "page", next) }

// openLink shows what a link leads to. It does not redirect: a browser would refuse that after the form of a sign-in, and
// the person should know that the next page is not the console's.
func (c *Console) openLink(v *visit) error {
	found, err := c.Links.Find(v.ctx(), v.Query("label"))
	if err != nil {
		return err
	}
	invitation, err := found.Invite(v.ctx(), v.Who, v.secret, v.Query("page"))
	if err != nil {
		return err
	}
	return show(v, "link", "Open a link", invitation)
}

type linkList struct {
	*client.LinkPage
	// Session is nil for the links of a scope.
	Session *client.Session
}

func (c *Console) links(v *visit) error {
	found, err := c.Links.List(v.ctx(), v.Who, client.LinkQuery{Scope: v.scopeFor(policies.LinkRead), Cursor: v.Query("cursor")})
	if err != nil {
		return err
	}
	return show(v, "links", "Links", linkList{LinkPage: found})
}

func (c *Console) linksOfSession(v *visit) error {
	s, err := c.namedSession(v)
	if err != nil {
		return err
	}
	found, err := c.Links.List(v.ctx(), v.Who, client.LinkQuery{SessionID: s.ID})
	if err != nil {
		return err
	}
	return show(v, "links", "Links", linkList{found, s})
}

func (c *Console) createLink(v *visit) (_ outcome, err error) {
	req := client.LinkRequest{Path: v.field("path"), SignIn: v.field("signIn") != ""}
	if text := v.field("port"); text != "" {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return outcome{}, inField("port", fault.Invalid("a port is a number up to 65535"))
		}
		req.Port = int(port)
	}
	req.ExpiresIn, err = v.durationField("expiresIn")
	if err != nil {
		return outcome{}, err
	}
	made, err := c.Links.Create(v.ctx(), v.Who, v.id(), req)
	switch {
	case err != nil:
		return outcome{}, err
	case made.SignIn:
		return done(v.from(), "Made a link, for those who are signed in.")
	}
	return done(v.from(), "Made a link. Whoever has it gets in.")
}

func (c *Console) revokeLink(v *visit) (outcome, error) {
	_, err := c.Links.Revoke(v.ctx(), v.Who, v.id())
	if client.CodeOf(err) == client.CodeNotFound {
		return nothingToDo(v.from(), "That link was gone already.")
	}
	if err != nil {
		return outcome{}, err
	}
	return done(v.from(), "Revoked the link.")
}
