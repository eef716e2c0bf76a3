package e2b

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// What the SDK calls a snapshot is a template, and has the template's name as its id.

type snapshot struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

func snapshotOf(t client.Template) snapshot { return snapshot{t.Name, []string{t.Name}} }

// maxListed bounds the templates that a listing looks through.
const maxListed = 10_000

func (d *Door) snapshotRoutes() {
	d.handle(d.outer, "POST /sandboxes/{id}/snapshots", d.saveSnapshot)
	d.handle(d.outer, "GET /snapshots", d.listSnapshots)
	d.handle(d.outer, "DELETE /templates/tags", func(c call) error { return errLacking(c.r) })
	d.handle(d.outer, "DELETE /templates/{name}", func(c call) error {
		if _, err := d.cfg.Sessions.DeleteTemplate(c.r.Context(), c.who, "", withoutUsualTag(c.r.PathValue("name"))); err != nil {
			return err
		}
		return c.answer(http.StatusNoContent, nil)
	})
}

func (d *Door) saveSnapshot(c call) error {
	var req struct {
		Name string
		// Memory changes nothing, since a template has only files.
		Memory bool
	}
	if err := decode(c, &req); err != nil {
		return err
	}
	s, err := d.live(c)
	if err != nil {
		return err
	}
	name := cmp.Or(withoutUsualTag(req.Name), "snapshot-"+strings.ToLower(rand.Text()))
	if err := d.checkTemplateName(c, s.Scope, name); err != nil {
		return err
	}
	saved, err := d.cfg.Sessions.SaveTemplate(c.r.Context(), c.who, client.TemplateRequest{Name: name, SessionID: s.ID, Replace: req.Name != ""})
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, snapshotOf(*saved))
}

// checkTemplateName refuses a name by which no sandbox could be created from the template.
func (d *Door) checkTemplateName(c call, in, name string) error {
	if strings.Contains(name, ":") {
		return unsupported("tag templates", "Give each version a name of its own.")
	}
	if err := scope.CheckName(name); err != nil {
		return fault.Invalid("%v", err)
	}
	if named, err := d.cfg.Sessions.Lookup(c.r.Context(), c.who, in, name); name == baseTemplate || (err == nil && named.Template == nil) {
		return fault.WithHint(fault.Invalid("%q names a profile", name), "Choose another name.")
	}
	return nil
}

func (d *Door) listSnapshots(c call) error {
	query := c.r.URL.Query()
	found := []snapshot{}
	for page, seen := new(client.TemplatePage), 0; seen == 0 || page.Next != ""; seen += len(page.Templates) + 1 {
		if seen > maxListed {
			return fault.WithHint(fault.New(client.CodeTooLarge, "there are more than %d templates", maxListed), "Use `remit template list`.")
		}
		var err error
		page, err = d.cfg.Sessions.Templates(c.r.Context(), c.who, string(c.who.Home()), page.Next)
		if err != nil {
			return err
		}
		for _, t := range page.Templates {
			hasName := slices.Contains([]string{"", t.Name}, withoutUsualTag(query.Get("name")))
			if hasName && slices.Contains([]string{"", t.SessionID}, query.Get("sandboxID")) {
				found = append(found, snapshotOf(t))
			}
		}
	}
	skipped, _ := strconv.Atoi(query.Get("nextToken"))
	skipped = min(max(skipped, 0), len(found))
	found = found[skipped:]
	if limit := pageLimit(query); len(found) > limit {
		found = found[:limit]
		c.w.Header().Set("X-Next-Token", strconv.Itoa(skipped+limit))
	}
	return c.answer(http.StatusOK, found)
}
