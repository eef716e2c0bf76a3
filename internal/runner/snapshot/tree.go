//go:build linux || darwin

package snapshot

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// reason says why something is not covered.
type reason string

const (
	gitData    reason = "git's own data"
	guarded    reason = "hidden or protected by the confinement"
	cache      reason = "a cache, or installed packages"
	readOnly   reason = "a read-only mount"
	ownStore   reason = "the snapshots themselves"
	tooLarge   reason = "larger than 64 MiB"
	tooMany    reason = "beyond 200,000 files, or 100 levels"
	unreadable reason = "it cannot be read"
	noRoom     reason = "no room is left for copies"
	noTime     reason = "the snapshot took too long"
)

type gap struct {
	path string
	why  reason
}

// version is what is at a path: a file, a symlink, or a folder without its content.
type version struct {
	Mode        fs.FileMode
	Size, MTime int64
	// Sum names a file's copy, and is a symlink's target.
	Sum string
	Gap reason
	// Inode is set where there is a Gap, so that what has no copy can be found again if it was moved.
	Inode uint64
}

// same reports whether two versions, which may be nil, need no undoing.
func same(a, b *version) bool {
	switch {
	case a == nil || b == nil:
		return a == b
	case a.Mode != b.Mode || a.Mode.IsDir():
		return a.Mode == b.Mode
	case a.Sum != "" && b.Sum != "":
		return a.Sum == b.Sum
	}
	return a.Size == b.Size && a.MTime == b.MTime
}

func (v *version) isDir() bool { return v != nil && v.Mode.IsDir() }

// node is one entry of a tree. It never changes, so trees share what they have in common.
type node struct {
	Name    string
	Version version
	CTime   int64
	Inode   uint64
	// Racy says that it could have changed again without its times showing that.
	Racy     bool
	Children []*node // by name
}

// what returns a copy of its version, or nil for no node.
func (n *node) what() *version {
	if n == nil {
		return nil
	}
	return new(n.Version)
}

func (n *node) children() []*node {
	if n == nil {
		return nil
	}
	return n.Children
}

func (n *node) opaque() bool { return n != nil && n.Version.Mode.IsDir() && n.Version.Gap != "" }

func (n *node) child(name string) *node {
	i, found := slices.BinarySearchFunc(n.children(), name, func(c *node, name string) int {
		return strings.Compare(c.Name, name)
	})
	if !found {
		return nil
	}
	return n.Children[i]
}

// find returns the node at a clean relative path, or nil.
func (n *node) find(name string) *node {
	for part := range strings.SplitSeq(name, "/") {
		if part != "." {
			n = n.child(part)
		}
	}
	return n
}

func (n *node) walk(visit func(*node)) {
	if n != nil {
		visit(n)
	}
	for _, c := range n.children() {
		c.walk(visit)
	}
}

// differences calls found for each path at which two trees differ.
func differences(name string, before, after *node, found func(string, *node, *node)) {
	if before == after {
		return
	}
	if !same(before.what(), after.what()) {
		found(name, before, after)
	}
	if before.opaque() && after.what().isDir() || after.opaque() && before.what().isDir() {
		return // what is in it is known on one side only
	}
	for _, c := range before.children() {
		if now := after.child(c.Name); now != c {
			differences(path.Join(name, c.Name), c, now, found)
		}
	}
	for _, c := range after.children() {
		if before.child(c.Name) == nil {
			differences(path.Join(name, c.Name), nil, c, found)
		}
	}
}
