//go:build linux || darwin

package snapshot

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxFile, inMemory    = 64 << 20, 1 << 20
	maxEntries, maxDepth = 200_000, 100
	maxGaps, maxReported = 10_000, 100
	copyFor              = 30 * time.Second
	// clockTick is more than a file's times lag behind the clock.
	clockTick = 20 * time.Millisecond
)

// scanner is one scan. It works from descriptors, and so follows no symlink.
type scanner struct {
	root    *root
	began   time.Time
	entries int
	gaps    []gap
	// buffer holds one small file at a time. room is how much more may be copied before the disk is asked again.
	buffer []byte
	room   int64
}

func (r *root) scan(old *node) (*node, []gap) {
	s := &scanner{root: r, began: time.Now()}
	return s.entry(openFolder{fd: unix.AT_FDCWD}, r.Path, old), s.gaps
}

// openFolder is a folder that is being read.
type openFolder struct {
	fd, depth int
	path      string
	device    uint64
}

func modeOf(st *unix.Stat_t) (mode fs.FileMode, kept bool) {
	mode = fs.FileMode(st.Mode) & fs.ModePerm
	for i, bit := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if st.Mode&(0o1000<<i) != 0 {
			mode |= bit
		}
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return mode | fs.ModeDir, true
	case unix.S_IFLNK:
		return fs.ModeSymlink | fs.ModePerm, true
	}
	return mode, st.Mode&unix.S_IFMT == unix.S_IFREG
}

// entry returns what is at a name now, which is old itself if nothing has changed there.
func (s *scanner) entry(in openFolder, name string, old *node) *node {
	var st unix.Stat_t
	err := unix.Fstatat(in.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) ||
		errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		s.leaveOut(in, name, unreadable)
		return old
	}
	mode, kept := modeOf(&st)
	if !kept { // a socket, a pipe or a device
		return nil
	}
	now := node{
		Name:    name,
		Version: version{Mode: mode, Size: st.Size, MTime: st.Mtim.Nano()},
		CTime:   st.Ctim.Nano(),
		Inode:   st.Ino,
	}
	untouched := old != nil && old.Inode == now.Inode && old.Version.Size == now.Version.Size &&
		old.Version.MTime == now.Version.MTime && old.Version.Mode.Type() == mode.Type()
	unchanged := untouched && old.CTime == now.CTime && old.Version.Mode == mode && !old.Racy
	if unchanged && !mode.IsDir() && old.Version.Gap == "" {
		return old
	}
	tick := clockTick
	if now.CTime%1e9 == 0 { // a clock that ticks in whole seconds
		tick = 2 * time.Second
	}
	n := new(now)
	n.Racy = time.Since(time.Unix(0, n.CTime)).Abs() < tick
	switch {
	case name == ".git":
		n.Version.Gap = gitData
	case s.isGuarded(in, name, mode):
		n.Version.Gap = guarded
	case mode.IsDir():
		n.Children, n.Version.Gap = s.folder(in, name, uint64(st.Dev), old, unchanged) //nolint:unconvert // The type differs on macOS.
	case mode.IsRegular():
		n.Version.Sum, n.Version.Gap = s.file(in, name, st.Size)
		if n.Version.Gap == unreadable && untouched {
			n.Version.Sum, n.Version.Gap = old.Version.Sum, old.Version.Gap // only its mode is new
		}
	default:
		target := make([]byte, 4096)
		length, _ := unix.Readlinkat(in.fd, name, target)
		n.Version.Sum = string(target[:max(length, 0)])
	}
	if n.Version.Gap != "" {
		n.Version.Inode = st.Ino
		s.leaveOut(in, name, n.Version.Gap)
	}
	if unchanged && n.Version == old.Version && slices.Equal(n.Children, old.Children) {
		return old
	}
	return n
}

func (s *scanner) isGuarded(in openFolder, name string, mode fs.FileMode) bool {
	bounds := s.root.store.bounds.Load()
	return bounds != nil && bounds.IsGuarded(in.path, name, mode.IsDir())
}

func (s *scanner) leaveOut(in openFolder, name string, why reason) {
	if len(s.gaps) < maxGaps {
		s.gaps = append(s.gaps, gap{filepath.Join(in.path, name), why})
	}
}

func (s *scanner) folder(parent openFolder, name string, device uint64, old *node, sameNames bool) ([]*node, reason) {
	in := openFolder{path: filepath.Join(parent.path, name), depth: parent.depth + 1, device: device}
	switch {
	case name == "node_modules":
		return nil, cache
	case in.path == s.root.store.dir:
		return nil, ownStore
	case in.depth > maxDepth:
		return nil, tooMany
	case device != parent.device && errors.Is(unix.Faccessat(parent.fd, name, unix.W_OK, 0), unix.EROFS):
		return nil, readOnly
	}
	var err error
	in.fd, err = unix.Openat(parent.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(in.fd)
	}
	var names []string
	if err == nil && sameNames && old.Version.Gap == "" {
		for _, c := range old.Children {
			names = append(names, c.Name)
		}
	} else if err == nil {
		names, err = list(in.fd, maxEntries-s.entries)
	}
	switch {
	case err != nil && old.what().isDir(): // it is taken to hold what it did, so that its mode can be undone
		return old.Children, old.Version.Gap
	case err != nil:
		return nil, unreadable
	case s.entries+len(names) > maxEntries:
		return nil, tooMany
	case in.depth > 1 && len(old.children()) == 0 &&
		(slices.Contains(names, "CACHEDIR.TAG") || slices.Contains(names, "pyvenv.cfg")):
		return nil, cache // unless it held something before it was marked
	}
	s.entries += len(names)
	children := make([]*node, 0, len(names))
	for _, name := range names {
		if child := s.entry(in, name, old.child(name)); child != nil {
			children = append(children, child)
		}
	}
	return children, ""
}

// list returns a folder's names in order, or somewhat more than limit of them.
func list(fd, limit int) (names []string, _ error) {
	if err := unix.Fstatat(fd, ".", new(unix.Stat_t), 0); err != nil { // it can be listed, and not entered
		return nil, err
	}
	var buffer [8 << 10]byte
	for len(names) <= limit {
		n, err := unix.ReadDirent(fd, buffer[:])
		if err != nil {
			return nil, err
		}
		if n == 0 {
			break
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
	slices.Sort(names)
	return names, nil
}
