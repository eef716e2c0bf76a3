//go:build linux || darwin

package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/confinement"
)

// Ask says which work waits for the owner's own approval.
type Ask string

// The choices. Never is stored as nothing, which an earlier runner can still read.
const (
	AskNever        Ask = ""
	AskIrreversible Ask = "irreversible"
	AskAlways       Ask = "always"
)

const (
	maxQuestions = 32
	answerWithin = 10 * time.Minute
)

// Question is work that waits for the owner.
type Question struct {
	ID string `json:"id"`
	Entry
}

// openQuestion is a [Question] with where its answer goes.
type openQuestion struct {
	Question
	approved chan bool
}

func refusedBecause(why string) *devicelink.Error {
	return &devicelink.Error{Kind: devicelink.KindRefused, Message: why}
}

// askOwner waits until the owner has approved some work, and otherwise returns why it is not done.
func (d *daemon) askOwner(ctx context.Context, work Entry) *devicelink.Error {
	work.Time = time.Now()
	q := &openQuestion{Question: Question{ID: strings.ToLower(rand.Text()[:6]), Entry: work}, approved: make(chan bool, 1)}
	d.mu.Lock()
	hasRoom := len(d.questions) < maxQuestions
	if hasRoom {
		d.questions[q.ID] = q
	}
	d.mu.Unlock()
	if !hasRoom {
		return refusedBecause("the device's owner has too many questions waiting")
	}
	defer d.closeQuestion(q.ID)
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()

	held := work
	held.Action, held.What, held.Why = "held", work.Action+" "+work.What, "for `remit-runner approve "+q.ID+"`"
	d.journal.write(held)
	summary := plain.Cut(work.Action+" "+work.What, 1000)
	d.Say("%s wants to %s; answer with `remit-runner approve %s` or `remit-runner deny %[3]s`", work.Scope, summary, q.ID)
	go func() {
		if approved, answered := d.Computer.Notify(ctx, q.Question); answered {
			_ = d.answer(q.ID, approved) // it may have been answered on a terminal meanwhile
		}
	}()
	select {
	case approved := <-q.approved:
		if !approved {
			return refusedBecause("the device's owner has denied it")
		}
		d.journal.add(work.Caller, "approved", q.ID)
		return nil
	case <-ctx.Done():
		return refusedBecause("it needs the approval of the device's owner, who has not given it")
	}
}

func (d *daemon) closeQuestion(id string) *openQuestion {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.questions[id]
	delete(d.questions, id)
	return q
}

func (d *daemon) answer(id string, approved bool) error {
	q := d.closeQuestion(id)
	if q == nil {
		return fmt.Errorf("no question %.20q is waiting; it has been answered, or its caller has gone", id)
	}
	q.approved <- approved
	return nil
}

// openQuestions lists them, oldest first. The lock is held.
func (d *daemon) openQuestions() (questions []Question) {
	for q := range maps.Values(d.questions) {
		questions = append(questions, q.Question)
	}
	slices.SortFunc(questions, func(a, b Question) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) })
	return questions
}

// asksAboutCommand reports whether a command waits for the owner. A broker that says nothing of it may be too old to know.
func (a Ask) asksAboutCommand(command *devicelink.Command) bool {
	return a == AskAlways || (a == AskIrreversible && !command.Reversible)
}

// asksAboutCall reports whether a call that is no command waits for the owner.
func (d *daemon) asksAboutCall(caller devicelink.Caller, call devicelink.Call) bool {
	d.mu.Lock()
	ask, confined := d.settings.Ask, d.confinement
	d.mu.Unlock()
	switch call := call.(type) {
	case devicelink.Dial:
		return ask == AskAlways
	case *devicelink.History:
		return ask == AskAlways && call.UndoID != ""
	case *devicelink.FileRequest:
		// What the platform does in the session's own folder is its own business.
		unasked := []string{tree.Resolve(d.locateWorkDir(caller.SessionID))}
		if ask == AskIrreversible && confined != nil && call.Watch != nil { // undo covers these
			unasked = append(unasked, confinement.Writable(confined.Folders)...)
		}
		isAsked := (ask == AskAlways && call.Op != devicelink.OpStat) || (ask == AskIrreversible && changesFiles(call.Op))
		return isAsked && !d.staysWithin(unasked, caller, call.Path, cmp.Or(call.To, call.Path))
	}
	return false
}

func changesFiles(op devicelink.FileOp) bool {
	return slices.Contains([]devicelink.FileOp{
		devicelink.OpWrite, devicelink.OpWriteArchive, devicelink.OpRemove, devicelink.OpRemoveAll, devicelink.OpMove,
	}, op)
}

// staysWithin reports whether each of a call's paths leads into one of some folders.
func (d *daemon) staysWithin(folders []string, caller devicelink.Caller, paths ...string) bool {
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(d.root, caller.SessionID, path)
		}
		path = tree.Resolve(d.Computer.Root().Locate(filepath.Clean(path)))
		if !tree.WithinAny(folders, path) {
			return false
		}
	}
	return true
}
