package confinement

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// maxSetAside ends a confinement whose commands keep making a forbidden file. Each time, it is there for a moment.
	maxSetAside = 20
	// maxNotices bounds the notices of each kind.
	maxNotices = 200
	// The folders are swept at most this often, and for at most a fiftieth of the time.
	sweepEvery, sweepShare = 2 * time.Second, 50
)

// watch sets a confinement's guards, and keeps them.
type watch struct {
	plan    *plan
	guards  map[string]treatment
	covers  *covers
	changes *fsnotify.Watcher
	sweeper *sweeper
	tell    func(Notice)

	// appeared counts how often each forbidden path has been set aside.
	appeared map[string]int

	telling sync.Mutex
	told    map[Notice]bool
	notices map[NoticeKind]int
}

// newWatch returns once the guards are in place.
func newWatch(p *plan, tell func(Notice)) (*watch, error) {
	w := &watch{
		plan: p, tell: tell, appeared: map[string]int{}, told: map[Notice]bool{}, notices: map[NoticeKind]int{},
	}
	found, err := surveyFolders(p.Folders)
	if err != nil {
		return nil, err
	}
	if w.guards, err = chooseGuards(p, found); err != nil {
		return nil, err
	}
	w.sweeper = newSweeper(p, found, w.guards, w)
	if w.covers, err = newCovers(Writable(p.Folders)); err != nil {
		return nil, err
	}
	if w.changes, err = fsnotify.NewWatcher(); err != nil {
		return nil, errCannotWatch(err)
	}
	for _, m := range p.Mounts { // one inside a folder is found by its path the next time
		if err := w.covers.pinAbove(m.Target); err != nil {
			return nil, err
		}
	}
	return w, w.setGuards()
}

func errCannotWatch(cause error) error {
	return fmt.Errorf("the guarded files cannot be watched (%w); raise the limits under /proc/sys/fs/inotify", cause)
}

func (w *watch) setGuards() error {
	ignored := []string{w.plan.GitIgnored, "*" + asideMark + "*"}
	watched := map[string]bool{}
	// Sorted, a folder comes before what is in it.
	for _, path := range slices.Sorted(maps.Keys(w.guards)) {
		t := w.guards[path]
		dir := filepath.Dir(path)
		if !isDir(dir) || (t == forbid && w.isProtected(dir)) { // it is in a folder that has been shut or protected
			delete(w.guards, path)
			continue
		}
		if !watched[dir] {
			watched[dir] = true
			if err := w.changes.Add(dir); err != nil {
				return errCannotWatch(err)
			}
		}
		if err := w.covers.pinAbove(path); err != nil {
			return err
		}
		if t == forbid {
			continue
		}
		if _, err := w.covers.apply(path, t, true); err != nil {
			return err
		}
		if t == hide {
			w.notify(Notice{Kind: Hidden, Path: path})
		}
		if t >= shut { // or `git add` would take the empty file, and the owner's next commit the real one
			ignored = append(ignored, ignorePattern.Replace(filepath.Base(path)))
		}
	}
	return os.WriteFile(gitIgnoreFile, []byte(strings.Join(ignored, "\n")+"\n"), 0o644)
}

// ignorePattern turns a name into the pattern that matches it.
var ignorePattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "!", `\!`, "#", `\#`, "\n", "?")

func (w *watch) isProtected(dir string) bool {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if w.guards[dir] >= protect {
			return true
		}
	}
	return false
}

func (w *watch) notify(n Notice) {
	w.telling.Lock()
	defer w.telling.Unlock()
	if w.told[n] || w.notices[n.Kind] == maxNotices {
		return
	}
	w.told[n] = true
	w.notices[n.Kind]++
	w.tell(n)
}

// renewUntil keeps the guards. After an error they cannot be relied on.
func (w *watch) renewUntil(exited <-chan struct{}) (err error) {
	for err == nil {
		select {
		case <-exited:
			return nil
		case change := <-w.changes.Events:
			if change.Has(fsnotify.Create) {
				err = w.renew(change.Name)
			}
		case <-w.changes.Errors: //nolint:errcheck // Whatever the error, changes have been lost.
			err = w.renewAll()
		}
	}
	return err
}

func (w *watch) sweepUntil(exited <-chan struct{}) error {
	for pause := sweepEvery; ; {
		select {
		case <-exited:
			return nil
		case <-time.After(pause):
		}
		began := time.Now()
		if err := w.sweeper.sweep(); err != nil {
			return err
		}
		pause = max(sweepEvery, sweepShare*time.Since(began))
	}
}

// renew acts on something new at a path.
func (w *watch) renew(path string) error {
	if _, isGuarded := w.guards[path]; !isGuarded {
		path = filepath.Join(filepath.Dir(path), strings.ToLower(filepath.Base(path))) // some file systems ignore case
	}
	switch t, isGuarded := w.guards[path]; {
	case !isGuarded || !exists(path):
		return nil
	case t == forbid:
		w.appeared[path]++
		if err := w.setAside(path); err != nil || w.appeared[path] < maxSetAside {
			return err
		}
		return fmt.Errorf("%s was made again and again", path)
	default:
		applied, err := w.covers.apply(path, t, false)
		if applied {
			w.notify(Notice{Kind: Replaced, Path: path})
		}
		return err
	}
}

func (w *watch) renewAll() (err error) {
	for path := range w.guards {
		err = errors.Join(err, w.renew(path))
	}
	return err
}

func (w *watch) setAside(path string) error {
	aside, err := renameAside(path)
	if err == nil && aside != "" {
		w.notify(Notice{Kind: SetAside, Path: path, Detail: aside})
	}
	return err
}
