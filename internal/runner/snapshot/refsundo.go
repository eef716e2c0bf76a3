//go:build linux || darwin

package snapshot

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/remit-exec/remit/devicelink"
)

// refMode is what a branch or a stash is shown with, as if it were a file.
const refMode = "-rw-r--r--"

// describeLost lists the branches and stashes that a record has seen lost.
func (p part) describeLost() (changes []devicelink.Change) {
	for _, gitDir := range slices.Sorted(maps.Keys(p.Lost)) {
		lost := p.Lost[gitDir]
		for _, name := range slices.Sorted(maps.Keys(lost.Branches)) {
			change := devicelink.Change{Path: filepath.Join(p.Path, gitDir, name), OldMode: refMode}
			change.Note = fmt.Sprintf("a branch that was at %.12s", lost.Branches[name])
			if lost.Left[name] != "" {
				change.NewMode = refMode
				change.Note += "; undo leaves git's index alone, so run `git reset` after it if this branch is checked out"
			}
			changes = append(changes, change)
		}
		for _, line := range lost.Stashes {
			changes = append(changes, devicelink.Change{
				Path: filepath.Join(p.Path, gitDir, stashRef), OldMode: refMode, Note: fmt.Sprintf("the stash %.12s", stashID(line)),
			})
		}
	}
	return changes
}

// lacksRefs reports whether any of those is still missing.
func (p part) lacksRefs() bool {
	for gitDir, lost := range p.Lost {
		var now refs
		p.withRepository(gitDir, func(repo repository) { now, _ = repo.read() })
		for name, id := range lost.Branches {
			if now.Branches[name] != id {
				return true
			}
		}
		if slices.ContainsFunc(lost.Stashes, func(line string) bool { return !now.hasStash(line) }) {
			return true
		}
	}
	return false
}

var errPruned = errors.New("git has pruned its commit")

// restoreRefs brings back what a record has seen lost, and returns what it has added. It leaves a branch that has moved since.
func (p *plan) restoreRefs(lostIn map[string]*lostRefs) (added []devicelink.Change) {
	for gitDir, lost := range lostIn {
		p.withRepository(gitDir, func(repo repository) {
			note := func(name, what string, err error) {
				if err != nil {
					p.leave(path.Join(gitDir, name), err.Error())
				} else if what != "" {
					added = append(added, devicelink.Change{Path: filepath.Join(p.Path, gitDir, name), NewMode: refMode, Note: what})
				}
			}
			now, isWhole := repo.read()
			if !isWhole {
				note("", "", errors.New("it has too many branches to tell which are missing"))
				return
			}
			for _, name := range slices.Sorted(maps.Keys(lost.Branches)) {
				switch id, at := lost.Branches[name], now.Branches[name]; at {
				case id:
				case "":
					note(name, fmt.Sprintf("a branch at %.12s", id), repo.setBranch(name, strings.Repeat("0", len(id)), id))
				case lost.Left[name]: // the next scan lists it as rewritten, so that this can be undone too
					note(name, "", repo.setBranch(name, at, id))
				default:
					note(name, "", fmt.Errorf("the branch has moved since; it was at %s", id))
				}
			}
			for _, line := range lost.Stashes {
				if !now.hasStash(line) {
					note(stashRef, fmt.Sprintf("the stash %.12s", stashID(line)), repo.pushStash(line))
				}
			}
		})
	}
	return added
}

func (g repository) setBranch(name, from, to string) error {
	if !g.hasObject(to) {
		return errPruned
	}
	entry := fmt.Sprintf("%s %s Remit <remit@localhost> %d +0000\tremit undo", from, to, time.Now().Unix())
	isUnmoved := func() bool {
		loose := g.lines(name)
		return len(loose) == 0 || loose[0] == from
	}
	if err := g.write(name, isUnmoved, to); err != nil {
		return err
	}
	return g.write("logs/"+name, nil, append(g.lines("logs/"+name), entry)...)
}

// pushStash puts a stash on top, with its own line.
func (g repository) pushStash(line string) error {
	id := stashID(line)
	if !g.hasObject(id) {
		return errPruned
	}
	log := g.lines("logs/" + stashRef)
	previous := strings.Repeat("0", len(id))
	if len(log) > 0 {
		previous = stashID(log[len(log)-1])
	}
	_, rest, _ := strings.Cut(line, " ")
	isUnchanged := func() bool { return slices.Equal(g.lines("logs/"+stashRef), log) }
	if err := g.write("logs/"+stashRef, isUnchanged, append(slices.Clip(log), previous+" "+rest)...); err != nil {
		return err
	}
	return g.write(stashRef, nil, id)
}

// write replaces a file as git does, by way of its lock. isAsRead, unless it is nil, is asked once the lock is held.
func (g repository) write(name string, isAsRead func() bool, lines ...string) error {
	if err := g.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	lock, err := g.OpenFile(name+".lock", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = lock.WriteString(strings.Join(lines, "\n") + "\n")
	if isAsRead != nil && !isAsRead() {
		err = errors.New("git has just changed it")
	}
	if err = errors.Join(err, lock.Close()); err == nil {
		err = g.Rename(name+".lock", name)
	}
	if err != nil {
		_ = g.Remove(name + ".lock")
	}
	return err
}

// hasObject reports whether an object is still there. A ref to one that is not would break the repository.
func (g repository) hasObject(id string) bool {
	if _, err := g.Lstat("objects/" + id[:2] + "/" + id[2:]); err == nil {
		return true
	}
	raw, _ := hex.DecodeString(id)
	return slices.ContainsFunc(g.list("objects/pack"), func(entry os.DirEntry) bool {
		return strings.HasSuffix(entry.Name(), ".idx") && g.indexHas("objects/pack/"+entry.Name(), raw)
	})
}

// indexHas looks for an id in a pack's index of version 2, which has a header, 256 running counts, and then the ids in order.
func (g repository) indexHas(name string, id []byte) bool {
	const idsAt = 8 + 256*4
	f, err := g.open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	count := make([]byte, 4)
	_, _ = f.ReadAt(count, idsAt-4) // a short file has no ids
	_, found := sort.Find(int(binary.BigEndian.Uint32(count)), func(i int) int {
		at := make([]byte, len(id))
		_, _ = f.ReadAt(at, idsAt+int64(i)*int64(len(id)))
		return bytes.Compare(id, at)
	})
	return found
}
