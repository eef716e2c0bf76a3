//go:build linux || darwin

package snapshot

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A snapshot has no copy of a .git. But the commits of a branch or a stash that has been dropped stay in there for weeks, so
// it is enough to keep their ids. git itself is never run, since a repository's configuration can name programs.

const (
	// maxRepositories bounds those that are followed in one root, maxRefs the branches of each, and maxGitFile a file's size.
	maxRepositories, maxRefs, maxGitFile = 8, 2000, 8 << 20

	branchesDir = "refs/heads"
	stashRef    = "refs/stash"
)

// refs are one repository's local branches and stashes.
type refs struct {
	// Branches holds each one's commit, by its full name.
	Branches map[string]string
	// Stashes are the lines of the stash's log, oldest first.
	Stashes []string
}

// lostRefs are the branches and stashes that a record has seen dropped or rewritten, as they were.
type lostRefs struct {
	refs
	// Left holds where each rewritten branch was left.
	Left map[string]string
}

var commitID = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)

// repository is a .git that is open. No path leads out of it.
type repository struct{ *os.Root }

// withRepository opens a .git, which is named from the root, and does nothing if that is no folder.
func (r *root) withRepository(name string, do func(repository)) {
	top, err := os.OpenRoot(r.Path)
	if err != nil {
		return
	}
	defer top.Close()
	if info, err := top.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	if dir, err := top.OpenRoot(name); err == nil {
		defer dir.Close()
		do(repository{dir})
	}
}

// open does not wait for a pipe.
func (g repository) open(name string) (*os.File, error) {
	return g.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// lines returns those of a regular file, or none.
func (g repository) lines(name string) []string {
	f, err := g.open(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(f, maxGitFile))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

func (g repository) list(dir string) []fs.DirEntry {
	f, err := g.open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(maxRefs)
	return entries
}

// read returns the refs, unless there are too many to tell which have gone.
func (g repository) read() (found refs, isWhole bool) {
	found = refs{Branches: map[string]string{}, Stashes: g.lines("logs/" + stashRef)}
	add := func(name, id string) {
		if strings.HasPrefix(name, branchesDir+"/") && path.Clean(name) == name && commitID.MatchString(id) {
			found.Branches[name] = id
		}
	}
	for _, line := range g.lines("packed-refs") {
		id, name, _ := strings.Cut(line, " ")
		add(name, id)
	}
	seen := 0
	for dirs := []string{branchesDir}; len(dirs) > 0 && seen < maxRefs; dirs = dirs[1:] {
		for _, entry := range g.list(dirs[0]) {
			seen++
			if name := dirs[0] + "/" + entry.Name(); entry.IsDir() {
				dirs = append(dirs, name)
			} else if !strings.HasSuffix(name, ".lock") {
				add(name, strings.Join(g.lines(name), ""))
			}
		}
	}
	return found, seen < maxRefs && len(found.Branches) < maxRefs && len(found.Stashes) < maxRefs
}

// stashID returns the commit in a line of the stash's log, which is its second word.
func stashID(line string) string {
	_, rest, _ := strings.Cut(line, " ")
	id, _, _ := strings.Cut(rest, " ")
	return id
}

func (found refs) hasStash(line string) bool {
	return slices.ContainsFunc(found.Stashes, func(other string) bool { return stashID(other) == stashID(line) })
}

// onlyAdds matches the entries of a branch's log by which it keeps all its commits.
var onlyAdds = regexp.MustCompile(`\t(commit( \(merge\))?: |merge |cherry-pick: |revert: |am: |push$|.*: Fast-forward$)`)

// wasRewritten reports whether a branch has done more than grow since it was at a commit, as far as its log tells.
func (g repository) wasRewritten(name, from string) bool {
	for _, entry := range slices.Backward(g.lines("logs/" + name)) {
		if !onlyAdds.MatchString(entry) {
			return true
		}
		if strings.HasPrefix(entry, from) {
			break
		}
	}
	return false
}

// syncRefs reads each repository's refs, and gives what has been lost since the last time to the records that are watching.
func (r *root) syncRefs(gaps []gap) {
	now := map[string]refs{}
	for _, g := range gaps {
		name, _ := filepath.Rel(r.Path, g.path)
		if g.why != gitData || len(now) == maxRepositories {
			continue
		}
		r.withRepository(name, func(repo repository) {
			found, isWhole := repo.read()
			if !isWhole {
				return
			}
			now[name] = found
			for _, rec := range r.records {
				if rec.watching() {
					rec.noteLost(name, repo, r.Refs[name], found)
				}
			}
		})
	}
	r.dirty = r.dirty || !maps.EqualFunc(r.Refs, now, func(a, b refs) bool {
		return maps.Equal(a.Branches, b.Branches) && slices.Equal(a.Stashes, b.Stashes)
	})
	r.Refs = now
}

func (rec *record) noteLost(gitDir string, repo repository, before, now refs) {
	lost := rec.Lost[gitDir]
	if lost == nil {
		lost = &lostRefs{refs: refs{Branches: map[string]string{}}, Left: map[string]string{}}
	}
	isNews := false
	for name, id := range before.Branches {
		_, isLost := lost.Branches[name]
		if now.Branches[name] == id || (!isLost && now.Branches[name] != "" && !repo.wasRewritten(name, id)) {
			continue
		}
		if lost.Branches == nil { // as it is after gob has stored an empty one
			lost.Branches, lost.Left = map[string]string{}, map[string]string{}
		}
		if !isLost {
			lost.Branches[name] = id
		}
		lost.Left[name] = now.Branches[name]
		isNews = true
	}
	for _, line := range before.Stashes {
		if !now.hasStash(line) && !lost.hasStash(line) && commitID.MatchString(stashID(line)) {
			lost.Stashes = append(lost.Stashes, line)
			isNews = true
		}
	}
	if isNews {
		if rec.Lost == nil {
			rec.Lost = map[string]*lostRefs{}
		}
		rec.Lost[gitDir] = lost
		rec.Changed = time.Now()
		rec.dirty = true
	}
}
