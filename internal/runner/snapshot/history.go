//go:build linux || darwin

package snapshot

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/remit-exec/remit/devicelink"
)

// Bounds that keep an answer within one message, even if JSON escapes much of it.
const maxListed, maxText, maxPatches, maxPaths = 5000, 256 << 10, 900 << 10, 400 << 10

// part is a record with its root.
type part struct {
	*root
	*record
}

// History answers a request about a session's records.
func (s *Store) History(session string, req devicelink.History) (*devicelink.Changes, error) {
	if !validID.MatchString(session) || req.UndoID != "" && !validID.MatchString(req.UndoID) {
		return nil, &devicelink.Error{Kind: devicelink.KindFailed, Message: "that is not an id"}
	}
	files, _ := filepath.Glob(filepath.Join(escape(s.dir), "*", session+".*")) // in order, and so are the locks
	for i, file := range files {
		files[i] = filepath.Base(filepath.Dir(file))
	}
	var all []part
	for _, name := range slices.Compact(files) {
		r := s.root(name, "")
		r.mu.Lock()
		defer r.mu.Unlock()
		r.load()
		if r.Path == "" || !s.mayShow(session, r.Path) {
			continue
		}
		r.sync()
		for _, rec := range r.records {
			if rec.Key.Session == session {
				all = append(all, part{r, rec})
			}
		}
	}
	if req.ID == "" && len(all) > 0 {
		req.ID = slices.MaxFunc(all, func(a, b part) int {
			return cmp.Or(a.weight()-b.weight(), a.Changed.Compare(b.Changed),
				a.Used.Compare(b.Used))
		}).Key.ID
	}
	parts := slices.DeleteFunc(all, func(p part) bool { return p.Key.ID != req.ID })
	switch {
	case len(parts) == 0:
		return nil, &devicelink.Error{Kind: devicelink.KindNotFound, Message: "there is no snapshot"}
	case req.UndoID != "" && req.Version != "" && req.Version != versionOf(parts):
		return &devicelink.Changes{ID: req.ID, Outdated: true}, nil
	case req.UndoID != "":
		return undo(parts, Key{session, req.UndoID}, req.Force)
	}
	answer := describe(parts, req.Patch)
	answer.Version = versionOf(parts)
	answer.Restored = len(answer.Changes) > 0 && !slices.ContainsFunc(parts, part.needsRestoring)
	return answer, nil
}

// versionOf returns a digest of all that the parts have changed.
func versionOf(parts []part) string {
	sum := sha256.New()
	for _, p := range parts {
		for _, name := range slices.Sorted(maps.Keys(p.Changes)) {
			fmt.Fprintf(sum, "%q %q %v %v\n", p.Path, name, p.Changes[name].Before, p.Changes[name].After)
		}
		fmt.Fprintln(sum, p.describeLost())
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

// needsRestoring reports whether anything that the part has changed is not as it was before.
func (p part) needsRestoring() bool {
	for name, c := range p.Changes {
		if !same(p.Tree.find(name).what(), c.Before) {
			return true
		}
	}
	return p.lacksRefs()
}

func describe(parts []part, patches bool) *devicelink.Changes {
	answer := &devicelink.Changes{ID: parts[0].Key.ID}
	patchBytes := 0
	pathBytes := 0
	for _, p := range parts {
		answer.Roots = append(answer.Roots, p.Path)
		answer.NotCovered = append(answer.NotCovered, p.Gaps...)
		for _, name := range slices.Sorted(maps.Keys(p.Changes)) {
			c := p.Changes[name]
			shown := devicelink.Change{
				Path:    filepath.Join(p.Path, name),
				OldMode: modeText(c.Before),
				NewMode: modeText(c.After),
			}
			pathBytes += len(shown.Path)
			if len(answer.Changes) >= maxListed || pathBytes > maxPaths {
				answer.Omitted++
				continue
			}
			for _, v := range []*version{c.After, c.Before} {
				if v != nil && v.Gap != "" {
					shown.Note = "not covered: " + string(v.Gap)
				}
			}
			if patches && shown.Note == "" && patchBytes <= maxPatches {
				shown.Patch, shown.Note = p.patch(shown.Path, c)
			}
			patchBytes += len(shown.Patch)
			if patches && patchBytes > maxPatches {
				shown.Patch = ""
				shown.Note = "the diff is too long to show more"
			}
			answer.Changes = append(answer.Changes, shown)
		}
		lost := p.describeLost()
		listed := min(len(lost), maxReported)
		answer.Changes = append(answer.Changes, lost[:listed]...)
		answer.Omitted += len(lost) - listed
	}
	return answer
}

func modeText(v *version) string {
	if v == nil {
		return ""
	}
	return v.Mode.String()
}

func (r *root) patch(path string, c *change) (patch, note string) {
	var texts [2]string
	labels := [2]string{"/dev/null", "/dev/null"}
	for i, v := range []*version{c.Before, c.After} {
		switch {
		case v == nil || v.Mode.IsDir():
			continue
		case v.Mode.Type() == fs.ModeSymlink:
			texts[i] = "-> " + v.Sum + "\n"
		case v.Size > maxText:
			return "", "too large to show"
		default:
			data, err := os.ReadFile(r.object(v.Sum))
			if err != nil {
				return "", "its copy is missing"
			}
			if bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data) {
				return "", "not text"
			}
			texts[i] = string(data)
		}
		labels[i] = path
	}
	return udiff.Unified(labels[0], labels[1], texts[0], texts[1]), ""
}

// LatestSession returns the session that has changed something last, or "".
func (s *Store) LatestSession() (session string) {
	var latest time.Time
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		r := s.root(entry.Name(), "")
		r.mu.Lock()
		r.load()
		if r.Path != "" && r.isDue() {
			r.sync()
		}
		for key, rec := range r.records {
			if rec.weight() > 0 && rec.Changed.After(latest) && s.mayShow(key.Session, r.Path) {
				session, latest = key.Session, rec.Changed
			}
		}
		r.mu.Unlock()
	}
	return session
}
