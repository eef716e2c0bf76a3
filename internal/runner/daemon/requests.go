//go:build linux || darwin

package daemon

import (
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// The owner asks the running runner for something by a file in requestsDir, and a signal. The runner replies in another.

const replySuffix = ".reply"

// request is one of the owner's. It has an answer to a question, or else a History.
type request struct {
	QuestionID string `json:"questionId,omitempty"`
	Approved   bool   `json:"approved,omitempty"`
	// SessionID is empty for the session that has changed something last.
	SessionID string              `json:"sessionId,omitempty"`
	History   *devicelink.History `json:"history,omitempty"`
}

// Reply answers a request.
type Reply struct {
	Error     string              `json:"error,omitempty"`
	SessionID string              `json:"sessionId,omitempty"`
	Changes   *devicelink.Changes `json:"changes,omitempty"`
}

func (r Reply) err() error {
	if r.Error == "" {
		return nil
	}
	return errors.New(r.Error)
}

// Answer approves or denies a question.
func (s State) Answer(questionID string, approved bool) error {
	_, err := s.send(request{QuestionID: questionID, Approved: approved})
	return err
}

// History shows what a session has changed, or undoes that.
func (s State) History(sessionID string, history devicelink.History) (Reply, error) {
	req := request{SessionID: sessionID, History: &history}
	if s.holder() != 0 {
		return s.send(req)
	}
	held, err := s.lock()
	if err != nil {
		return Reply{}, err
	}
	defer held.Close()
	home, _ := os.UserHomeDir()
	snapshots := snapshot.New(s.path(snapshotsDir), home)
	defer snapshots.Flush()
	if settings, err := s.Settings(); err == nil {
		snapshots.SetBounds(boundsOf(settings.Confinement))
		snapshots.SetLimit(int64(settings.SnapshotLimit))
	}
	reply := ownersHistory(snapshots, &journal{state: s, say: func(string, ...any) {}}, req)
	return reply, reply.err()
}

func (s State) send(req request) (reply Reply, _ error) {
	const replyWithin = 10 * time.Minute // an undo can be large
	name := requestsDir + "/" + rand.Text()
	if err := save(s, name, req); err != nil {
		return reply, err
	}
	defer os.Remove(s.path(name))
	defer os.Remove(s.path(name + replySuffix))
	hasReply := func() bool {
		_, err := os.Stat(s.path(name + replySuffix))
		return err == nil
	}
	if err := s.signalUntil(syscall.SIGUSR1, replyWithin, hasReply); err != nil {
		return reply, err
	}
	if !hasReply() {
		return reply, errors.New("the runner is not running, so nothing is waiting")
	}
	if err := load(s, name+replySuffix, &reply); err != nil {
		return reply, err
	}
	return reply, reply.err()
}

// serveRequests begins to serve each that is waiting.
func (d *daemon) serveRequests() {
	for _, name := range d.state.names(requestsDir) {
		if strings.Contains(name, ".") { // a reply, or a file that is being written
			continue
		}
		name = requestsDir + "/" + name
		var req request
		unreadable := load(d.state, name, &req)
		if os.Remove(d.state.path(name)) != nil || unreadable != nil {
			continue
		}
		go func() {
			var reply Reply
			if req.History != nil {
				reply = ownersHistory(d.snapshots, d.journal, req)
			} else if err := d.answer(req.QuestionID, req.Approved); err != nil {
				reply.Error = err.Error()
			}
			if err := save(d.state, name+replySuffix, reply); err != nil {
				d.Say("cannot reply to a request: %v", err)
			}
		}()
	}
}

func ownersHistory(snapshots *snapshot.Store, log *journal, req request) Reply {
	reply := Reply{SessionID: req.SessionID}
	if reply.SessionID == "" {
		reply.SessionID = snapshots.LatestSession()
	}
	if reply.SessionID == "" {
		return Reply{Error: "no session has changed a file here that undo covers"}
	}
	var err error
	if reply.Changes, err = snapshots.History(reply.SessionID, *req.History); err != nil {
		return Reply{Error: err.Error()}
	}
	if req.History.UndoID != "" {
		log.add(devicelink.Caller{SessionID: reply.SessionID, Actor: "the owner"}, "undo", reply.Changes.ID)
	}
	return reply
}
