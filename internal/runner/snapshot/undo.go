//go:build linux || darwin

package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// plan is an undo in one root.
type plan struct {
	*root
	// wanted holds what each path is to become.
	wanted map[string]*version
	// moves holds, for a path that had no copy, where the same thing is now.
	moves     map[string]string
	conflicts []string
	left      []devicelink.Omission
}

// undo restores what the parts have changed, and keeps its own changes under key. The roots have just been scanned.
func undo(parts []part, key Key, force bool) (*devicelink.Changes, error) {
	var plans []*plan
	var conflicts []string
	for _, p := range parts {
		if p.running > 0 && !p.superseded && !force {
			return nil, &devicelink.Error{Kind: devicelink.KindConflict, Message: "a command of that turn is still running"}
		}
		next := p.plan(p.Changes, force)
		plans = append(plans, next)
		conflicts = append(conflicts, next.conflicts...)
	}
	if n := len(conflicts); n > 0 {
		if n > 10 {
			conflicts = append(conflicts[:10], fmt.Sprintf("and %d more", n-10))
		}
		return nil, &devicelink.Error{
			Kind:    devicelink.KindConflict,
			Message: "somebody has changed these since: " + strings.Join(conflicts, ", "),
		}
	}
	var addedRefs []devicelink.Change
	for i, p := range plans {
		rec := p.begin(key, nil)
		for rounds := 0; len(p.wanted)+len(p.moves) > 0 && rounds < maxDepth; rounds++ {
			p.apply()
			p.sync()
			p.wanted = p.revealed(rec.Changes)
			p.moves = nil
		}
		if lost := parts[i].Lost; len(lost) > 0 {
			addedRefs = append(addedRefs, p.restoreRefs(lost)...)
			p.sync()
		}
		rec.running = 0
		rec.Gaps = p.left[:min(len(p.left), maxReported)]
		rec.dirty = true
		p.saveAndClose()
		parts[i].record = rec
	}
	answer := describe(parts, false)
	answer.Changes = append(answer.Changes, addedRefs[:min(len(addedRefs), maxReported)]...)
	return answer, nil
}

func (r *root) plan(changes map[string]*change, force bool) *plan {
	p := &plan{root: r, wanted: map[string]*version{}, moves: r.moved(changes)}
	sources := slices.Sorted(maps.Values(p.moves))
	for _, name := range slices.SortedFunc(maps.Keys(changes), parentsFirst) {
		c := changes[name]
		now := r.Tree.find(name).what()
		onlyMode := now.isDir() && c.Before.isDir()
		parent, restored := p.wanted[path.Dir(name)]
		if !restored {
			parent = r.Tree.find(path.Dir(name)).what()
		}
		homeless := name != "." && c.Before != nil && (!parent.isDir() || parent.Gap != "")
		switch _, isSource := slices.BinarySearch(sources, name); {
		case same(now, c.Before), isSource, p.moves[name] != "":
		case c.Before != nil && c.Before.Gap != "" && !onlyMode:
			p.leave(name, "it had no copy: "+string(c.Before.Gap))
		case now != nil && now.Gap != "" && !onlyMode && (c.Before == nil || now.isDir()):
			p.leave(name, "no copy could be kept of it: "+string(now.Gap))
		case now != nil && now.Gap != "" && !onlyMode && !force:
			p.leave(name, "force would restore it, and lose for good what it is now: "+string(now.Gap))
		case !force && (c.Mixed || !same(now, c.After) || homeless):
			p.conflicts = append(p.conflicts, filepath.Join(r.Path, name))
			p.wanted[name] = c.Before // so that what is in it is not listed too
		case homeless && p.blocked(path.Dir(name)), name == "." && now != nil && !now.isDir():
			p.leave(name, "its folder is something else now")
		default:
			p.wanted[name] = c.Before
		}
	}
	return p
}

// moved finds what has no copy and was only moved, such as the .git of a folder that was renamed.
func (r *root) moved(changes map[string]*change) map[string]string {
	arrived := map[uint64]string{}
	moves := map[string]string{}
	for name, c := range changes {
		if now := r.Tree.find(name).what(); c.Before == nil && now != nil && now.Inode != 0 {
			arrived[now.Inode] = name
		}
	}
	for name, c := range changes {
		if c.Before == nil || arrived[c.Before.Inode] == "" || r.Tree.find(name) != nil {
			continue
		}
		// An inode number alone may have been reused.
		from := arrived[c.Before.Inode]
		if now := r.Tree.find(from).what(); same(now, c.Before) && now.Gap == c.Before.Gap {
			moves[name] = from
		}
	}
	return moves
}

// revealed returns the modes to restore in folders that could not be entered until now.
func (p *plan) revealed(changes map[string]*change) map[string]*version {
	wanted := map[string]*version{}
	for name, c := range changes {
		_, planned := p.wanted[name]
		parent := p.wanted[path.Dir(name)]
		if !planned && parent.isDir() && c.Before != nil && c.After != nil &&
			c.Before.Mode.Type() == c.After.Mode.Type() &&
			c.Before.Sum == c.After.Sum && c.Before.Mode != c.After.Mode && changes[path.Dir(name)] != nil {
			wanted[name] = c.Before
		}
	}
	return wanted
}

// blocked reports whether a missing folder cannot simply be made.
func (p *plan) blocked(dir string) bool {
	for ; dir != "."; dir = path.Dir(dir) {
		if n := p.Tree.find(dir); n != nil {
			return !p.wanted[dir].isDir() && (!n.Version.Mode.IsDir() || n.opaque())
		}
	}
	return p.Tree != nil && !p.Tree.Version.Mode.IsDir()
}

func parentsFirst(a, b string) int {
	if a == "." || b == "." {
		return strings.Compare(strings.TrimPrefix(a+"/", "./"), strings.TrimPrefix(b+"/", "./"))
	}
	return strings.Compare(a, b)
}

func (p *plan) leave(name, why string) {
	p.left = append(p.left, devicelink.Omission{Path: filepath.Join(p.Path, name), Reason: why})
}

func (p *plan) apply() {
	_ = os.MkdirAll(p.Path, 0o700)
	modes := map[string]fs.FileMode{}
	if p.Tree != nil && p.Tree.Version.Mode&0o700 != 0o700 && os.Chmod(p.Path, 0o700) == nil {
		modes["."] = p.Tree.Version.Mode
	}
	dir, err := os.OpenRoot(p.Path)
	if err != nil {
		p.leave(".", err.Error())
		return
	}
	defer dir.Close()
	names := slices.SortedFunc(maps.Keys(p.wanted), parentsFirst)
	for _, name := range names {
		p.unlock(dir, path.Dir(name), modes)
	}
	failed := map[string]bool{}
	try := func(name string, err error) {
		failed[name] = err != nil
		if errors.Is(err, syscall.ENOTEMPTY) {
			p.leave(name, "it holds files that are not the turn's, or that have no copy")
		} else if err != nil {
			p.leave(name, err.Error())
		}
	}
	for to, from := range p.moves {
		try(to, cmp.Or(dir.MkdirAll(path.Dir(to), 0o755), dir.Rename(from, to)))
	}
	for _, name := range slices.Backward(names) {
		if now, want := p.Tree.find(name).what(), p.wanted[name]; name != "." && now != nil &&
			(want == nil || want.isDir() != now.isDir()) {
			try(name, dir.Remove(name))
			if !failed[name] {
				delete(modes, name)
			}
		}
	}
	folders := &lastFolder{top: dir}
	defer folders.close()
	for _, name := range names {
		switch want := p.wanted[name]; {
		case failed[path.Dir(name)] && want != nil:
			try(name, errors.New("its folder could not be restored"))
		case want == nil || failed[name]:
		case want.isDir():
			try(name, dir.MkdirAll(name, 0o700))
			modes[name] = want.Mode
		default:
			try(name, p.restore(folders, name, want))
		}
	}
	maps.DeleteFunc(modes, func(name string, _ fs.FileMode) bool { return failed[name] && p.wanted[name] != nil })
	for _, name := range slices.Backward(slices.SortedFunc(maps.Keys(modes), parentsFirst)) {
		try(name, dir.Chmod(name, modes[name]))
	}
	if want, planned := p.wanted["."]; planned && want == nil {
		try(".", os.Remove(p.Path))
	}
}

// unlock makes a folder and those above it writable, and notes the modes to give back.
func (p *plan) unlock(dir *os.Root, name string, modes map[string]fs.FileMode) {
	if _, done := modes[name]; done || name == "." {
		return
	}
	p.unlock(dir, path.Dir(name), modes)
	if now := p.Tree.find(name).what(); now.isDir() && now.Mode&0o700 != 0o700 && dir.Chmod(name, 0o700) == nil {
		modes[name] = now.Mode
	}
}

// lastFolder keeps a folder open, since the next file to restore is usually in the same one.
type lastFolder struct {
	top  *os.Root
	name string
	open *os.Root
}

// enter returns a folder, which it makes if need be.
func (f *lastFolder) enter(name string) (_ *os.Root, err error) {
	if f.open != nil && f.name == name {
		return f.open, nil
	}
	f.close()
	if err := f.top.MkdirAll(name, 0o755); err != nil {
		return nil, err
	}
	f.name = name
	f.open, err = f.top.OpenRoot(name)
	return f.open, err
}

func (f *lastFolder) close() {
	if f.open != nil {
		_ = f.open.Close()
		f.open = nil
	}
}

// restore puts a file or a symlink in place, whole or not at all.
func (p *plan) restore(folders *lastFolder, name string, want *version) error {
	dir, err := folders.enter(path.Dir(name))
	if err != nil {
		return err
	}
	temp := tree.TempName()
	if want.Mode.Type() == fs.ModeSymlink {
		err = dir.Symlink(want.Sum, temp)
	} else {
		err = p.create(dir, temp, want)
	}
	if err == nil {
		err = dir.Rename(temp, path.Base(name))
	}
	if err != nil {
		_ = dir.Remove(temp)
	}
	return err
}

func (p *plan) create(dir *os.Root, name string, want *version) error {
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(p.copyOut(want, f), f.Chmod(want.Mode), f.Close())
}
