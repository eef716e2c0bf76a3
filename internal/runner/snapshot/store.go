//go:build linux || darwin

// Package snapshot keeps what each turn changes in some folders, so that it can be shown and undone.
//
// A root is a work directory or a git work tree. The store holds each root's tree as it was last
// scanned, and a copy of each file in it. A scan reads only what has changed since the one before,
// and the difference goes to the record of whichever turn was at work meanwhile. If none was, it is
// somebody else's, and goes to no record.
//
// On disk, each root has a folder with the file tree, a file for each record, and objects, which
// holds contents by their SHA-256. Trees and records are gobs, which keep names that are not UTF-8.
package snapshot

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

const (
	// format is the version of all that, and the name of the folder that holds it.
	format = "1"

	// DefaultLimit is how much a store holds, unless its owner says otherwise.
	DefaultLimit = 2 << 30
	maxFloor     = 5 << 30
	maxRoots     = 8
	// keepFor is how long a record is kept, and keepAtLeast how long when room is short.
	keepFor, keepAtLeast = 7 * 24 * time.Hour, time.Hour
	// giveUpAfter keeps a dead network mount from holding up a command for ever.
	giveUpAfter = time.Minute
	// scanWaitLimit is how long a call's end waits for the scan after it.
	scanWaitLimit = 10 * time.Millisecond
)

// Store is the snapshots of one runner.
type Store struct {
	dir, home string
	limit     atomic.Int64
	used      atomic.Int64
	counting  sync.Once
	// touched says that the runner has done something that may have changed a file.
	touched atomic.Bool
	// bounds is nil unless the commands are confined.
	bounds atomic.Pointer[Bounds]

	mu         sync.Mutex
	roots      map[string]*root // by the name of their folder
	madeRoomAt time.Time
}

// New returns the store in dir, which it makes when it is first needed. No root is ever home, or above it.
func New(dir, home string) *Store {
	s := &Store{dir: filepath.Join(tree.Resolve(dir), format), home: tree.Resolve(home), roots: map[string]*root{}}
	s.limit.Store(DefaultLimit)
	return s
}

// SetLimit sets how many bytes of copies are kept.
func (s *Store) SetLimit(bytes int64) { s.limit.Store(bytes) }

// Bounds are those of confined commands.
type Bounds struct {
	// Folders are all that they can change, besides the work directory. None is inside another.
	Folders []string
	// IsGuarded reports whether something is to be left out, since the commands may not see it or change it.
	IsGuarded func(dir, name string, isDir bool) bool
}

// SetBounds has every call watch the folders, and no other. Nil lifts the bounds.
func (s *Store) SetBounds(bounds *Bounds) { s.bounds.Store(bounds) }

// mayShow reports whether a root is within the bounds. It may be from before they were set.
func (s *Store) mayShow(session, root string) bool {
	bounds := s.bounds.Load()
	isWorkDir := filepath.Base(root) == session
	return bounds == nil || isWorkDir ||
		tree.WithinAny(bounds.Folders, root)
}

// Key names a record: what one turn, or one undo, of a session has changed.
type Key struct{ Session, ID string }

var validID = regexp.MustCompile(`^\w{1,64}$`)

func (k Key) file() string { return k.Session + "." + k.ID }

// rootsOf returns the roots for a call, of which the first is the work directory, and the folders that are in none.
func (s *Store) rootsOf(workDir string, dirs []string) (roots []*root, outside []string) {
	paths := []string{tree.Resolve(workDir)}
	if bounds := s.bounds.Load(); bounds != nil {
		dirs = nil
		for _, folder := range bounds.Folders {
			if folder != paths[0] {
				paths = append(paths, folder)
			}
		}
	}
	for _, dir := range dirs {
		if dir == workDir {
			continue
		}
		dir = tree.Resolve(dir)
		if tree.WithinAny(paths, dir) {
			continue
		}
		top := ""
		for at := dir; at != "/" && filepath.IsAbs(at) && !tree.Within(at, s.home) &&
			!tree.Within(at, paths[0]); at = filepath.Dir(at) {
			if _, err := os.Lstat(filepath.Join(at, ".git")); err == nil {
				top = at // the outermost, so that roots never overlap
			}
		}
		if top != "" && len(paths) < maxRoots {
			paths = append(paths, top)
		} else {
			outside = append(outside, dir)
		}
	}
	for _, path := range paths {
		roots = append(roots, s.root(fmt.Sprintf("%.12x", sha256.Sum256([]byte(path))), path))
	}
	return roots, outside
}

// root returns the root with a folder of that name. path is empty if it is to be read from there.
func (s *Store) root(name, path string) *root {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.roots[name] == nil {
		s.roots[name] = &root{store: s, dir: filepath.Join(s.dir, name)}
	}
	if path != "" {
		s.roots[name].named.Store(&path)
	}
	return s.roots[name]
}

// ScanAhead takes a snapshot of a work directory that only this runner can change. Until [Store.Touch], that one serves as
// the first call's.
func (s *Store) ScanAhead(workDir string) {
	roots, _ := s.rootsOf(workDir, nil)
	r := roots[0]
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	r.sync()
	r.scannedAhead = true
}

// Touch must be called before anything is done that may change a file, and after its Watch if it has one.
func (s *Store) Touch() { s.touched.Store(true) }

// Watch takes a snapshot if one is due, and counts what changes from then until done as the key's.
func (s *Store) Watch(key Key, workDir string, dirs []string) (done func()) {
	done, _ = s.watch(key, workDir, dirs, nil)
	return done
}

// Uncovered takes a snapshot as Watch does, and reports for each removal whether something would be lost for good.
func (s *Store) Uncovered(key Key, workDir string, dirs []string, removals []devicelink.Removal) []bool {
	done, uncovered := s.watch(key, workDir, dirs, removals)
	done()
	return uncovered
}

func (s *Store) watch(
	key Key, workDir string, dirs []string, removals []devicelink.Removal,
) (done func(), uncovered []bool) {
	type taken struct {
		ends      []func() <-chan struct{}
		uncovered []bool
	}
	none := slices.Repeat([]bool{true}, len(removals))
	if !validID.MatchString(key.Session) || !validID.MatchString(key.ID) {
		return func() {}, none
	}
	results := make(chan taken, 1)
	giveUp := time.Now().Add(giveUpAfter)
	go func() {
		t := taken{uncovered: slices.Clone(none)}
		roots, outside := s.rootsOf(workDir, dirs)
		for _, r := range roots {
			t.ends = append(t.ends, r.watch(key, outside, len(removals) > 0, giveUp))
			outside = nil
			for i, removal := range removals {
				t.uncovered[i] = t.uncovered[i] && !r.covers(removal)
			}
		}
		results <- t
	}()
	end := func(t taken) {
		late := time.After(scanWaitLimit)
		var scans []<-chan struct{}
		for _, end := range t.ends {
			scans = append(scans, end())
		}
		for _, scanned := range scans {
			select {
			case <-scanned:
			case <-late:
				return
			}
		}
	}
	select {
	case t := <-results:
		return func() { end(t) }, t.uncovered
	case <-time.After(time.Until(giveUp)):
		return func() { go func() { end(<-results) }() }, none
	}
}

// room reports whether a copy of that size fits, and leaves the disk room of its own.
func (s *Store) room(size int64) bool {
	s.count()
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil {
		return false
	}
	total, free := int64(disk.Blocks)*int64(disk.Bsize), int64(disk.Bavail)*int64(disk.Bsize) //nolint:unconvert // The types differ on macOS.
	return s.used.Load()+blocks(size) <= min(s.limit.Load(), total/4) && free-size >= min(maxFloor, total/10)
}

// count finds out, once, how much the copies take.
func (s *Store) count() {
	s.counting.Do(func() {
		_ = filepath.WalkDir(s.dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil && filepath.Base(filepath.Dir(path)) == objectsDir {
				if info, err := d.Info(); err == nil {
					s.used.Add(blocks(info.Size()))
				}
			}
			return nil
		})
	})
}

func blocks(size int64) int64 { return (size + 4095) &^ 4095 }

// Tidy drops the records that are too old, and the copies that nothing needs.
func (s *Store) Tidy() { s.tidy(keepFor) }

func (s *Store) tidy(keep time.Duration) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if r := s.root(entry.Name(), ""); r.mu.TryLock() {
			r.tidy(keep)
			r.mu.Unlock()
		}
	}
}

// makeRoom deletes older records, and reports whether it has tried. held is locked already.
func (s *Store) makeRoom(held *root) bool {
	s.mu.Lock()
	due := time.Since(s.madeRoomAt) > time.Minute
	if due {
		s.madeRoomAt = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.tidy(keepAtLeast)
		held.prune(keepAtLeast)
	}
	return due
}

// Settle is Flush after the scans that are under way or due, for which it waits up to a time. The store can then be
// taken up elsewhere with nothing left to guess.
func (s *Store) Settle(within time.Duration) {
	s.mu.Lock()
	roots := slices.Collect(maps.Values(s.roots))
	s.mu.Unlock()
	settled := make(chan struct{})
	go func() {
		defer close(settled)
		for _, r := range roots {
			r.settle()
		}
	}()
	select {
	case <-settled:
	case <-time.After(within):
	}
}

// Flush writes what is only in memory, as before the runner exits.
func (s *Store) Flush() {
	s.mu.Lock()
	roots := slices.Collect(maps.Values(s.roots))
	s.mu.Unlock()
	for _, r := range roots {
		if r.mu.TryLock() { // one that is being scanned is taken up as after a crash
			r.saveAndClose()
			r.mu.Unlock()
		}
	}
}
