package e2b

import (
	"context"
	"crypto/rand"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// The SDK for JavaScript, and the asynchronous one for Python, follow a watch as a stream. The ordinary one for Python
// starts a watcher, which collects changes in the broker, and asks for those now and then.

const (
	maxWatchersPerSession = 16
	// maxWaitingBytes bounds the changes that one watcher holds.
	maxWaitingBytes = 512 << 10
	// watcherLasts is how long a watcher goes on while nobody asks for its changes.
	watcherLasts = 30 * time.Minute
	// changeDelay is the time that a change gets to arrive, since a caller asks as soon as it has made one.
	changeDelay = 50 * time.Millisecond
)

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

type watchMessage struct {
	Start     *nothing `json:"start,omitempty"`
	Change    *change  `json:"filesystem,omitempty"`
	KeepAlive *nothing `json:"keepalive,omitempty"`
}

type watcherName struct {
	ID string `json:"watcherId"`
}

type changes struct {
	Events []change `json:"events,omitempty"`
}

func (d *Door) watchRoutes() {
	streaming(d, folderService+"WatchDir", watchMessage{KeepAlive: &nothing{}}, d.watch)
	unary(d, folderService+"CreateWatcher", d.startWatcher)
	unary(d, folderService+"GetWatcherEvents", func(_ context.Context, c call, in *watcherName) (changes, error) {
		w, err := d.watchers.find(c, in.ID)
		if err != nil {
			return changes{}, err
		}
		time.Sleep(changeDelay)
		return w.take()
	})
	unary(d, folderService+"RemoveWatcher", func(_ context.Context, c call, in *watcherName) (nothing, error) {
		w, err := d.watchers.find(c, in.ID)
		if err == nil {
			w.remove()
		}
		return nothing{}, err
	})
}

func (d *Door) watch(ctx context.Context, c call, in *pathRequest, send func(watchMessage) error) error {
	return d.cfg.Files.Watch(ctx, c.who, c.at(in.Path), in.Recursive, func(event client.FileEvent) error {
		if event.Change == "" {
			return send(watchMessage{Start: &nothing{}})
		}
		changed := &change{Name: event.Name, Type: "EVENT_TYPE_" + strings.ToUpper(string(event.Change))}
		if in.IncludeEntry && event.Change != client.WatchRemove && event.Change != client.WatchRename {
			changed.Entry, _ = d.stat(ctx, c, path.Join(c.resolve(in.Path), event.Name)) // it may have gone since
		}
		return send(watchMessage{Change: changed})
	})
}

// watchers holds each session's, by its id and theirs.
type watchers struct {
	mu        sync.Mutex
	bySession map[string]map[string]*watcher
}

type watcher struct {
	// tokenID is that of its caller, whose rights it has.
	tokenID string
	// remove stops it, and forgets it.
	remove func()
	unused *time.Timer

	mu      sync.Mutex
	waiting []change
	bytes   int
	// failure is why it has stopped, or nil.
	failure error
}

func (d *Door) startWatcher(ctx context.Context, c call, in *pathRequest) (watcherName, error) {
	id := rand.Text()
	watching, stop := context.WithCancel(d.cfg.Draining)
	w := &watcher{tokenID: c.who.TokenID, remove: func() {
		stop()
		d.watchers.forget(c.in.ID, id)
	}}
	w.unused = time.AfterFunc(watcherLasts, w.remove)
	context.AfterFunc(watching, func() { w.unused.Stop() })
	if err := d.watchers.add(c.in.ID, id, w); err != nil {
		stop()
		return watcherName{}, err
	}
	begun := make(chan error, 2)
	go func() {
		err := d.watch(watching, c, in, func(message watchMessage) error {
			if message.Change != nil {
				return w.collect(*message.Change)
			}
			select {
			case begun <- nil:
			default: // a runner has said so more than once
			}
			return nil
		})
		w.fail(err)
		select {
		case begun <- err:
		default:
		}
	}()
	var err error
	select {
	case err = <-begun:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		w.remove()
	}
	return watcherName{id}, err
}

func (w *watcher) collect(changed change) error {
	const besideName = 64
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes += len(changed.Name) + besideName
	if changed.Entry != nil {
		w.bytes += len(changed.Entry.Path) + len(changed.Entry.Target) + 4*besideName + metadataSize(changed.Entry.Metadata)
	}
	if w.bytes > maxWaitingBytes {
		return fault.WithHint(fault.New(client.CodeTooLarge, "more has changed than a watcher holds"), "Ask more often, or watch less.")
	}
	w.waiting = append(w.waiting, changed)
	return nil
}

func (w *watcher) fail(why error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failure = why
}

// take returns the changes since the last call. Once there are no more, it returns why the watcher has stopped, if it has.
func (w *watcher) take() (changes, error) {
	w.unused.Reset(watcherLasts)
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := changes{w.waiting}
	w.waiting = nil
	w.bytes = 0
	if len(taken.Events) == 0 {
		return taken, w.failure
	}
	return taken, nil
}

func (all *watchers) add(sessionID, id string, w *watcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.bySession[sessionID]) >= maxWatchersPerSession {
		problem := fault.New(client.CodeQuotaExceeded, "session %s has %d watchers already", sessionID, maxWatchersPerSession)
		return fault.WithHint(problem, "Stop one.")
	}
	if all.bySession == nil {
		all.bySession = map[string]map[string]*watcher{}
	}
	if all.bySession[sessionID] == nil {
		all.bySession[sessionID] = map[string]*watcher{}
	}
	all.bySession[sessionID][id] = w
	return nil
}

func (all *watchers) find(c call, id string) (*watcher, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.bySession[c.in.ID][id]
	if w == nil || w.tokenID != c.who.TokenID {
		return nil, fault.WithHint(fault.NotFound("watcher", id), "A watcher does not outlive the broker, nor half an hour unasked.")
	}
	return w, nil
}

func (all *watchers) forget(sessionID, id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.bySession[sessionID], id)
	if len(all.bySession[sessionID]) == 0 {
		delete(all.bySession, sessionID)
	}
}
