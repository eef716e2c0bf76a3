//go:build linux || darwin

package snapshot

import (
	"bytes"
	"encoding/gob"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

const (
	treeFile, objectsDir = "tree", "objects"
	maxRecords           = 500
	// saveAfter is how long after a scan its results are written, and forgetAfter when they leave memory.
	saveAfter, forgetAfter = 200 * time.Millisecond, 10 * time.Minute
)

// root is one folder that is watched.
type root struct {
	store *Store
	dir   string
	named atomic.Pointer[string]
	// cost is how long the last scan took.
	cost atomic.Int64

	mu sync.Mutex
	saved
	dirty     bool
	records   map[Key]*record // nil until it is loaded
	gaps      []gap
	last      Key
	scannedAt time.Time
	timer     *time.Timer
	// scannedAhead says that nothing but the runner has changed the root since it was scanned.
	scannedAhead bool
}

// saved is the content of the root's treeFile.
type saved struct {
	Path string
	// Scanned is false until there is a Tree to compare with, which is nil if the root is gone.
	Scanned bool
	Tree    *node
	// Refs holds those of each repository, by the path of its .git from the root.
	Refs map[string]refs
}

func decode[T any](path string, into *T) bool {
	data, err := os.ReadFile(path)
	return err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(into) == nil
}

func encode[T any](path string, value *T) bool {
	var data bytes.Buffer
	temp := filepath.Join(filepath.Dir(path), "new")
	return gob.NewEncoder(&data).Encode(value) == nil && os.WriteFile(temp, data.Bytes(), 0o600) == nil &&
		os.Rename(temp, path) == nil
}

// load reads the root if it is not in memory. All its other methods but watch, covers and settle need the lock too.
func (r *root) load() {
	if r.records == nil {
		r.records = map[Key]*record{}
		if !decode(filepath.Join(r.dir, treeFile), &r.saved) {
			r.saved = saved{}
		}
		names, _ := filepath.Glob(filepath.Join(escape(r.dir), "*.*"))
		for _, name := range names {
			if rec := (&record{Changes: map[string]*change{}}); decode(name, rec) {
				rec.due = rec.Open // if it is open, the runner was killed
				r.records[rec.Key] = rec
			}
		}
	}
	if path := r.named.Load(); path != nil {
		r.Path = *path
	}
}

func escape(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

// save writes the records before the tree, so that after a crash a change is seen twice rather than never.
func (r *root) save() {
	for _, rec := range r.records {
		rec.dirty = rec.dirty && !encode(filepath.Join(r.dir, rec.Key.file()), rec)
	}
	r.dirty = r.dirty && !encode(filepath.Join(r.dir, treeFile), &r.saved)
}

// saveAndClose saves the root, and then marks as closed the records that have nothing more to see.
func (r *root) saveAndClose() {
	r.save()
	for _, rec := range r.records {
		if rec.Open && !rec.watching() && !r.dirty {
			rec.Open = false
			rec.dirty = true
		}
	}
	r.save()
}

func (r *root) settle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isDue() {
		r.sync()
	}
	r.saveAndClose()
}

// isDue reports whether a call has ended since the last scan.
func (r *root) isDue() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.records)), func(rec *record) bool { return rec.due })
}

func (r *root) busy() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.records)), func(rec *record) bool { return rec.running > 0 })
}

func (r *root) unsaved() bool {
	return r.dirty || slices.ContainsFunc(slices.Collect(maps.Values(r.records)), func(rec *record) bool {
		return rec.dirty
	})
}

func (r *root) idle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.saveAndClose()
	if time.Since(r.scannedAt) < forgetAfter || r.busy() || r.unsaved() {
		r.timer.Reset(forgetAfter)
	} else {
		r.forget()
	}
}

func (r *root) forget() {
	r.saved = saved{}
	r.records = nil
	r.gaps = nil
	r.last = Key{}
	r.scannedAhead = false
}

// sync scans the root, and gives what has changed to the records that are watching.
func (r *root) sync() {
	began := time.Now()
	_ = os.MkdirAll(filepath.Join(r.dir, objectsDir), 0o700) // without it there is no room for any copy
	now, gaps := r.scan(r.Tree)
	r.compare(now)
	if slices.ContainsFunc(gaps, func(g gap) bool { return g.why == noRoom }) && r.store.makeRoom(r) {
		now, gaps = r.scan(now)
		r.compare(now)
	}
	r.syncRefs(gaps)
	for _, rec := range r.records {
		rec.due = false
		rec.pauses = nil
	}
	r.gaps = gaps
	r.scannedAt = time.Now()
	r.cost.Store(int64(time.Since(began)))
	if r.timer == nil {
		r.timer = time.AfterFunc(saveAfter, r.idle)
	}
	r.timer.Reset(saveAfter)
}

func (r *root) compare(now *node) {
	for _, rec := range r.records {
		if rec.watching() && r.Scanned {
			differences(".", r.Tree, now, rec.add)
		}
	}
	r.dirty = r.dirty || now != r.Tree || !r.Scanned
	r.Tree = now
	r.Scanned = true
}

// begin has a key's record watch.
func (r *root) begin(key Key, outside []string) *record {
	rec := r.records[key]
	if rec == nil {
		rec = &record{Key: key, Changes: map[string]*change{}}
		r.records[key] = rec
	}
	for _, other := range r.records {
		if other.Key.Session == key.Session && !strings.HasPrefix(key.ID, key.Session) {
			other.superseded = other != rec
		}
	}
	for _, dir := range outside {
		rec.note(devicelink.Omission{Path: dir, Reason: "outside the work directory, and in no git work tree"})
	}
	for _, g := range r.gaps {
		rec.note(devicelink.Omission{Path: g.path, Reason: string(g.why)})
	}
	rec.running++
	rec.superseded = false
	rec.Used = time.Now()
	r.last = key
	if !rec.Open {
		rec.Open = true
		rec.dirty = true
		r.save()
	}
	return rec
}

// watch records changes until end is called. end returns a channel, which is closed when its caller need wait no longer
// for the next scan. fresh forces a scan first. At giveUp, the call goes ahead without one.
func (r *root) watch(key Key, outside []string, fresh bool, giveUp time.Time) (end func() <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	// Within a turn, a scan before each call tells its changes from a person's. In a burst of calls, the files'
	// times must tell them apart instead.
	switch rec := r.records[key]; {
	case r.scannedAhead && !r.store.touched.Load():
	case fresh || r.last != key || rec == nil ||
		!rec.watching() && time.Since(r.scannedAt) > min(50*time.Duration(r.cost.Load()), 2*time.Second):
		r.sync()
	case rec.running == 0 && !rec.endedAt.IsZero():
		rec.pauses = append(rec.pauses, [2]int64{rec.endedAt.UnixNano(), time.Now().Add(-clockTick).UnixNano()})
	}
	rec := r.begin(key, outside)
	if time.Now().After(giveUp) {
		rec.note(devicelink.Omission{Path: r.Path, Reason: string(noTime)})
	}
	if len(r.records) > maxRecords+maxRecords/10 {
		r.prune(keepFor)
	}
	return func() <-chan struct{} {
		scanned := make(chan struct{})
		endedAt := time.Now()
		cost := time.Duration(r.cost.Load())
		release := sync.OnceFunc(func() { close(scanned) })
		go func() {
			defer release()
			if cost > 10*scanWaitLimit {
				release()
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			rec.running--
			rec.due = true
			rec.endedAt = endedAt
			// One scan serves a burst of calls.
			if wait := min(2*cost, time.Second) - time.Since(r.scannedAt); cost > scanWaitLimit && wait > 0 {
				release()
				r.mu.Unlock()
				time.Sleep(wait)
				r.mu.Lock()
			}
			if rec.due {
				r.sync()
			}
		}()
		return scanned
	}
}

// covers reports whether the snapshot holds all of a removal that could not be made again.
func (r *root) covers(removal devicelink.Removal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A symlink is removed, and not what it leads to.
	path := filepath.Join(tree.Resolve(filepath.Dir(removal.Path)), filepath.Base(removal.Path))
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = tree.Resolve(path) // unless the command ends it with a slash
	}
	pattern, err := regexp.Compile(removal.Pattern)
	if err != nil || !tree.Within(r.Path, path) || len(r.gaps) >= maxGaps {
		return false
	}
	for _, g := range r.gaps {
		if g.why == cache || g.why == readOnly {
			continue
		}
		if tree.Within(g.path, path) || g.why == tooMany && tree.Within(path, g.path) {
			return false
		}
		for at := g.path; tree.Within(path, at); at = filepath.Dir(at) {
			if pattern.MatchString(removal.Path + at[len(path):]) {
				return false
			}
		}
	}
	return true
}

// prune drops old records, and the copies that nothing needs any more.
func (r *root) prune(keep time.Duration) {
	needed := map[string]bool{}
	for i, rec := range slices.SortedFunc(maps.Values(r.records), func(a, b *record) int {
		return b.Used.Compare(a.Used)
	}) {
		if rec.running == 0 && (i >= maxRecords || time.Since(rec.Used) > keep) {
			delete(r.records, rec.Key)
			_ = os.Remove(filepath.Join(r.dir, rec.Key.file()))
			continue
		}
		for _, c := range rec.Changes {
			for _, v := range []*version{c.Before, c.After} {
				if v != nil {
					needed[v.Sum] = true
				}
			}
		}
	}
	r.Tree.walk(func(n *node) { needed[n.Version.Sum] = true })
	r.save()
	if r.dirty {
		return // the tree on disk needs its copies still
	}
	r.store.count()
	entries, _ := os.ReadDir(filepath.Join(r.dir, objectsDir))
	for _, entry := range entries {
		if needed[entry.Name()] {
			continue
		}
		if info, err := entry.Info(); err == nil && os.Remove(r.object(entry.Name())) == nil {
			r.store.used.Add(-blocks(info.Size()))
		}
	}
}

// tidy prunes the root, and removes it once it has no record left.
func (r *root) tidy(keep time.Duration) {
	loaded := r.records != nil
	r.load()
	r.prune(keep)
	if len(r.records) == 0 {
		r.saved = saved{}
		r.dirty = false
		r.prune(keep)
		_ = os.RemoveAll(r.dir)
	}
	if !loaded || len(r.records) == 0 {
		r.forget()
	}
}

func (r *root) object(sum string) string { return filepath.Join(r.dir, objectsDir, sum) }
