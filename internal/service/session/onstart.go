package session

import (
	"context"
	"fmt"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// A profile's onStart is run by the service for execs, which comes after this one, and so is told through a change.

// runOnStart has the profile's onStart run, and holds back the exec side's other work until that is over. After a
// restart it is run again, which repeats no command. The lock is held.
func (ses *session) runOnStart() {
	setup := Start{Ref: ses.Ref}.Setup()
	if len(ses.Profile.OnStart) == 0 && len(setup) == 0 {
		close(ses.ready)
		return
	}
	// The service for execs ends this when the broker stops.
	go func() {
		defer close(ses.ready)
		finish := ses.service.changes.Publish(context.Background(), change.SessionStarted{SessionID: ses.ID})
		finish()
	}()
}

// isReady reports whether the work need not wait for onStart.
func (w *Work) isReady() bool { return w.ready == nil || isClosed(w.ready) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Start is one run of a session, whose onStart is due.
type Start struct {
	Ref
	// By names the session's opener, on whose behalf the commands run. Run differs from that of every other run.
	By, Run string

	session *session
}

// StartOf returns the run that a session is in.
func (s *Service) StartOf(id string) (_ Start, found bool) {
	ses, found := s.held(id)
	if !found {
		return Start{}, false
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	start := Start{Ref: ses.Ref, By: ses.placement.OpenerName, Run: fmt.Sprint(ses.ID, " ", ses.row.WokenAt.UnixMicro()), session: ses}
	return start, true
}

// Join is [Ref.Join] for a command of onStart, which belongs to no turn and waits for no other.
func (st Start) Join(ctx context.Context, b *audit.Batch, p guard.Principal) (*Work, error) {
	ses := st.session
	ses.execSide.Locate()
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if err := ses.checkLive(); err != nil {
		return nil, err
	}
	if ses.state == stateStopping {
		return nil, pausedProblem(ses.row)
	}
	w, err := ses.admitWork(ctx, b, p, destination{side: client.SideExec})
	if err != nil {
		return nil, err
	}
	w.asOnStart()
	return w, nil
}

// asOnStart takes the work out of any turn, so that undo leaves what it writes.
func (w *Work) asOnStart() {
	w.turn = store.Turn{}
	w.ready = nil
}

// IsSetup reports whether the session is only for its profile's setup.
func (st Start) IsSetup() bool { return isSetup(st.chat) }

// Running has the session say which command is running.
func (st Start) Running(progress string) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.session.startProgress = progress
}

// Failed has the session's warnings say that a command of onStart has failed.
func (st Start) Failed(message string) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.session.startWarnings = append(st.session.startWarnings, client.Warning{Code: "on_start_failed", Message: message})
}
