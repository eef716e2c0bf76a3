package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

func (d *Door) list(c call) error {
	query := c.r.URL.Query()
	wanted, err := parseFilter(query)
	if err != nil {
		return err
	}
	found := []sandbox{}
	for page := (&client.SessionPage{}); ; { // the live ones are few
		page, err = d.cfg.Sessions.List(c.r.Context(), c.who, client.SessionQuery{Cursor: page.Next})
		if err != nil {
			return err
		}
		for _, s := range page.Sessions {
			if s.Labels[templateLabel] != "" && s.State != client.SessionEnded && wanted(describe(&s)) {
				found = append(found, describe(&s))
			}
		}
		if page.Next == "" {
			break
		}
	}
	if query.Get("order") == "asc" {
		slices.Reverse(found)
	}
	if limit := pageLimit(query); len(found) > limit && strings.HasPrefix(c.r.URL.Path, "/v2/") {
		found = found[:limit]
		c.w.Header().Set("X-Next-Token", found[len(found)-1].ID)
	}
	return c.answer(http.StatusOK, found)
}

func pageLimit(query url.Values) int {
	limit, _ := strconv.Atoi(query.Get("limit"))
	return cmp.Or(max(limit, 0), 100)
}

func parseFilter(query url.Values) (wanted func(sandbox) bool, _ error) {
	metadata, err := url.ParseQuery(query.Get("metadata"))
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && err == nil {
		after, err = time.Parse(time.RFC3339, text)
	}
	if err != nil {
		return nil, fault.Invalid("the query: %.200s", err)
	}
	// The SDK for JavaScript escapes each name and value once more than the query needs.
	spellings := func(text string) []string {
		again, _ := url.PathUnescape(text)
		return []string{text, cmp.Or(again, text)}
	}
	last := query.Get("nextToken")
	template := query.Get("template")
	states := strings.Join(query["state"], ",")
	return func(s sandbox) bool {
		for name := range metadata {
			if !slices.ContainsFunc(spellings(name), func(key string) bool {
				value, has := s.Metadata[key]
				return has && slices.Contains(spellings(metadata.Get(name)), value)
			}) {
				return false
			}
		}
		unseen := last == "" || s.ID < last
		if query.Get("order") == "asc" {
			unseen = s.ID > last
		}
		return unseen && !s.StartedAt.Before(after) &&
			slices.Contains([]string{"", s.Template, s.Alias}, template) &&
			(states == "" || strings.Contains(states, s.State))
	}, nil
}
