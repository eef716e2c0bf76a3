package console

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
