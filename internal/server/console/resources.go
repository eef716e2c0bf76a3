package console

import (
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/service/catalog"
)

// list shows the resources of a kind within the page's scope.
func (c *Console) list(v *visit, kind client.Kind) error {
	found, err := c.Catalog.List(v.ctx(), v.Who, client.Ref{Kind: kind, Scope: v.Query("scope")})
	if err != nil {
		return err
	}
	return show(v, strings.ToLower(string(kind))+"s", string(kind)+"s", found)
}

// confirmation asks before something that cannot simply be taken back.
type confirmation struct {
	Verb, What, Effect string
	// Affects lists what else it touches, under a heading.
	Heading string
	Affects []client.Ref
	// Warnings are side effects, which pressing the button confirms.
	Warnings []client.Warning
	// Was tells the change what the page has shown.
	Was, Back string
}

// Confirmed returns what confirms the warnings to the catalog.
func (c confirmation) Confirmed() string { return catalog.Joined(c.Warnings) }

func confirm(v *visit, c confirmation) error { return show(v, "confirm", c.Verb+" "+c.What+"?", c) }

func (v *visit) ref() client.Ref {
	return client.Ref{Kind: client.Kind(v.Query("kind")), Scope: v.Query("scope"), Name: v.Query("name")}
}

var deletions = map[client.Kind]string{
	client.KindProfile:   "Sessions that have it keep it until they end.",
	client.KindConnector: "Its secret is erased, its grants are withdrawn, and its open connections are cut.",
	client.KindDevice:    "All that runs on it ends, its grants are withdrawn, and its key is never taken again.",
	client.KindScope:     "Its grants are withdrawn, and its chats take the profile of the scope above.",
	client.KindMember:    "Their resources, tokens and files are deleted, and their sessions end. The audit log keeps their history.",
	client.KindOrg:       "Its members, resources, tokens, templates and files are deleted, and its sessions end. The audit log keeps its history.",
}

func (c *Console) confirmDelete(v *visit) error {
	ref := v.ref()
	kind := strings.ToLower(string(ref.Kind))
	if deletions[ref.Kind] == "" {
		return errNoPage()
	}
	version, err := c.Catalog.Version(v.ctx(), v.Who, ref)
	if err != nil {
		return err
	}
	changes, err := c.Catalog.Delete(v.ctx(), v.Who, ref, true, nil)
	if err != nil {
		return err
	}
	asks := confirmation{
		Verb:     "Delete",
		What:     "the " + kind + " " + ref.Name,
		Effect:   deletions[ref.Kind],
		Heading:  "This also changes",
		Warnings: changes.Warnings,
		Was:      version,
		Back:     link(kind + "s"),
	}
	switch {
	case ref.Kind == client.KindDevice:
		return c.confirmForDevice(v, asks)
	case changes.Changes[0].Result != client.ResourceDeleted:
		asks.Effect = "Your choice of profile is cleared. What an Owner has granted you stays."
	case ref.Kind == client.KindMember && ref.Name == v.Who.Member:
		asks.Effect += " That is you, so your sign-in ends too."
	}
	for _, change := range changes.Changes[1:] {
		asks.Affects = append(asks.Affects, change.Ref)
	}
	return confirm(v, asks)
}

func (c *Console) delete(v *visit) (outcome, error) {
	ref := v.ref()
	kind := strings.ToLower(string(ref.Kind))
	if deletions[ref.Kind] == "" {
		return outcome{}, errNoPage()
	}
	changes, err := c.Catalog.Delete(v.ctx(), v.Who, ref, false, v.seen())
	switch code := client.CodeOf(err); {
	case code == client.CodeNotFound || code == client.CodeUnknownOrg:
		return nothingToDo(link(kind+"s"), "The %s %s was gone already.", kind, ref.Name)
	case err != nil:
		return outcome{}, err
	case changes.Changes[0].Result != client.ResourceDeleted:
		return done(link("me"), "You have no choice of profile now. Your grants stay.")
	}
	return done(link(kind+"s"), "Deleted the %s %s.", kind, ref.Name)
}
