package console

import (
	"cmp"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
)

func (c *Console) templates(v *visit) error {
	found, err := c.Sessions.Templates(v.ctx(), v.Who, v.Query("scope"), v.Query("cursor"))
	if err != nil {
		return err
	}
	return show(v, "templates", "Templates", found)
}

func (c *Console) saveTemplatePage(v *visit) error {
	s, err := c.namedSession(v)
	if err != nil {
		return err
	}
	v.values.Set("scope", s.Scope)
	return show(v, "template-form", "Save as a template", s)
}

func (c *Console) saveTemplate(v *visit) (outcome, error) {
	req := client.TemplateRequest{Name: v.field("name"), SessionID: v.id(), Scope: v.field("scope"), Replace: v.field("replace") != ""}
	if err := scope.CheckName(req.Name); err != nil {
		return outcome{}, inField("name", fault.Invalid("%v", err))
	}
	saved, err := c.Sessions.SaveTemplate(v.ctx(), v.Who, req)
	if problem, is := errors.AsType[*client.Problem](err); is && problem.Code == client.CodeTemplateExists {
		problem.Field = "name"
	}
	if err != nil {
		return outcome{}, err
	}
	return done(link("templates"), "Saved the template %s, for %s.", saved.Name, saved.Scope)
}

// templateVersion returns what tells the template that the URL names from any that replaces it. It is empty if there is none.
func (c *Console) templateVersion(v *visit) (string, error) {
	for cursor, more := "", true; more; more = cursor != "" {
		page, err := c.Sessions.Templates(v.ctx(), v.Who, v.Query("scope"), cursor)
		if err != nil {
			return "", err
		}
		for _, t := range page.Templates {
			if t.Scope == v.Query("scope") && t.Name == v.Query("name") {
				return t.SessionID + t.CreatedAt.UTC().Format(time.RFC3339Nano), nil
			}
		}
		cursor = page.Next
	}
	return "", nil
}

func (c *Console) confirmDeleteTemplate(v *visit) error {
	version, err := c.templateVersion(v)
	if err != nil || version == "" {
		return cmp.Or(err, error(fault.NotFound("template", v.Query("name"))))
	}
	return confirm(v, confirmation{
		Verb:   "Delete",
		What:   "the template " + v.Query("name"),
		Effect: "The sessions that started from it keep their files. A profile that names it can open no new one.",
		Was:    version,
		Back:   link("templates"),
	})
}

func (c *Console) deleteTemplate(v *visit) (outcome, error) {
	name := v.Query("name")
	switch version, err := c.templateVersion(v); {
	case err != nil:
		return outcome{}, err
	case version == "":
		return nothingToDo(link("templates"), "The template %s was gone already.", name)
	case version != v.field("was"):
		return outcome{}, fault.New(fault.CodeStale, "somebody has replaced this template since you opened the page")
	}
	if _, err := c.Sessions.DeleteTemplate(v.ctx(), v.Who, v.Query("scope"), name); err != nil {
		return outcome{}, err
	}
	return done(link("templates"), "Deleted the template %s.", name)
}
