package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// relinkWithin is how long new work waits to learn whether a persistent session's sandbox, which has lost its link, is
// dead. If so, the work wakes the session, where it would otherwise be lost with the sandbox.
const relinkWithin = 10 * time.Second

// waker is whoever needs a session to be running.
type waker struct {
	principal guard.Principal
	// asker is that of the turn that is about to begin, or nil.
	asker *store.Asker
}

// Resume has a paused session run again, and waits a while for it to start.
func (s *Service) Resume(ctx context.Context, p guard.Principal, id string) (*client.Session, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.SessionResume)); err != nil {
		return nil, err
	}
	ses, err := s.awake(ctx, b, waker{principal: p}, ref.ID)
	if err == nil {
		err = b.Commit(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	return ses.viewOnceStarted(ctx, defaultWait)
}

// whileAwake calls use with a session that is active, and again if that has paused before use had its lock.
func (s *Service) whileAwake(ctx context.Context, b *audit.Batch, w waker, id string, use func(*session) error) (err error) {
	for range maxAttempts {
		var ses *session
		ses, err = s.awake(ctx, b, w, id)
		if err != nil {
			return err
		}
		err = use(ses)
		if client.CodeOf(err) != client.CodeSessionPaused {
			break
		}
	}
	return err
}

// awake returns a session that is active, and resumes or wakes it if need be. It may commit b.
func (s *Service) awake(ctx context.Context, b *audit.Batch, w waker, id string) (*session, error) {
	if ses, found := s.held(id); found && ses.staysActive(ctx) {
		return ses, nil
	}
	// An agent's own call wakes nothing, or a pause would last only until its next one. A visitor to its link is no agent.
	if w.principal.Kind == client.PrincipalAgent && w.principal.LinkID == "" {
		ses, err := s.findLive(ctx, id)
		if err != nil {
			return nil, err
		}
		ses.mu.Lock()
		defer ses.mu.Unlock()
		return ses, ses.checkActive()
	}
	unlock, err := s.runLocks.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	for range maxAttempts {
		ses, row, err := s.locate(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case ses == nil:
			ses, err = s.wake(ctx, b, w, row)
		default:
			err = ses.leavePause(ctx, b, w)
		}
		if !errors.Is(err, store.ErrChanged) {
			return ses, err
		}
	}
	return nil, replica.ErrMoving
}

// staysActive reports whether the session is active, once it is known that its sandboxes live.
func (ses *session) staysActive(ctx context.Context) bool {
	ses.mu.Lock()
	active, persistent := ses.state == stateActive, ses.isPersistent()
	ses.mu.Unlock()
	if !active || !persistent {
		return active
	}
	for _, t := range ses.sandboxes {
		if t.Status().Unlinked {
			waiting, cancel := context.WithTimeout(ctx, relinkWithin)
			_ = t.AwaitStart(waiting) // the session hears of a failure before this does
			cancel()
		}
	}
	return ses.currentState() == stateActive
}

// leavePause takes one step from being paused towards being active. It returns nil if the session is active, and
// [store.ErrChanged] if there are more steps. The run lock is held.
func (ses *session) leavePause(ctx context.Context, b *audit.Batch, w waker) error {
	if ses.currentState() == stateSuspended {
		if err := ses.resumeSuspended(ctx, b, w); err != nil {
			return err
		}
	}
	if err := ses.awaitStop(ctx); err != nil {
		return err
	}
	if ses.currentState() != stateActive {
		return store.ErrChanged
	}
	return nil
}

// wake begins a new run of a stopped session. It returns [store.ErrChanged] if the row is out of date. The run lock is
// held.
func (s *Service) wake(ctx context.Context, b *audit.Batch, w waker, row store.Session) (*session, error) {
	if row.End.Ended() {
		return nil, goneProblem(row)
	}
	if at, reason := expiry(row); store.Now().After(at) { // the sweep has not come to it yet
		return nil, cmp.Or(s.endStopped(ctx, b, audit.Broker, row, reason), store.ErrChanged)
	}
	stored, err := s.load(ctx, row)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(stored.disks, isLostWorkDirectory) {
		return nil, cmp.Or(s.endStopped(ctx, b, audit.Broker, row, client.CodeDiskNotKept), errNeverSaved(row.ID))
	}
	return s.startPlaced(ctx, b, s.refOf(row).chat, func() (seed, error) {
		from, err := s.placeAgain(ctx, b, w, stored)
		if client.CodeOf(err) == client.CodeDeviceNoLongerSelected {
			return seed{}, cmp.Or(s.endStopped(ctx, b, w.principal.String(), row, client.CodeDeviceNoLongerSelected), err)
		}
		if err != nil {
			return seed{}, err
		}
		from.row.RunState = store.Running
		from.row.Pause = store.Ending{}
		from.row.DueAt = time.Time{}
		from.row.WokenAt = store.Now()
		from.row.ActiveAt = from.row.WokenAt
		from.row.Deadline = deadlineOnResuming(from.row)
		from.row.Placement.Warnings = append(from.row.Placement.Warnings, rollBackWarnings(from.disks)...)
		s.refOf(from.row).auditPlacement(b, client.EventSessionWoken, w.principal)
		return from, nil
	})
}

// isLostWorkDirectory reports whether a disk is the exec side's, and had its only copy in a sandbox that is gone.
func isLostWorkDirectory(d store.Disk) bool {
	return d.Side == client.SideExec && d.Volume == "" && d.Archive == ""
}

func errNeverSaved(id string) error {
	problem := fault.New(client.CodeDiskNotKept, "the sandbox of session %s was lost before its files were first saved", id)
	return fault.WithHint(problem, "The session has ended. The conversation's next turn opens a new one.")
}

const warningRolledBack = "files_rolled_back"

// wakingOf says how a session's present run began.
func wakingOf(row store.Session) store.Waking {
	switch {
	case row.WokenAt.IsZero():
		return store.NotWoken
	case slices.ContainsFunc(row.Placement.Warnings, func(w client.Warning) bool { return w.Code == warningRolledBack }):
		return store.WokenRolledBack
	}
	return store.WokenIntact
}

// rollBackWarnings names the disks whose sandboxes were lost with changes that may not have been saved.
func rollBackWarnings(disks []store.Disk) (warnings []client.Warning) {
	for _, d := range disks {
		if d.Volume != "" || d.Settled {
			continue
		}
		message := fmt.Sprintf("the %s side's sandbox was lost before its files were first saved, so it has none", d.Side)
		if d.Archive != "" {
			message = fmt.Sprintf("the %s side's sandbox was lost, so its files are as they were saved at %s",
				d.Side, d.SavedAt.Format(time.RFC3339))
		}
		warnings = append(warnings, client.Warning{Code: warningRolledBack, Message: message})
	}
	return warnings
}

// placeAgain asks policy where a paused session would run today, and returns its seed with that placement.
func (s *Service) placeAgain(ctx context.Context, b *audit.Batch, w waker, paused seed) (seed, error) {
	was := paused.row.Placement
	req := placing{by: w.principal, asker: implicitAsker(w.principal, paused.turn, was), asked: *was.Asked, sdk: was.SDK, waking: true}
	if w.asker != nil {
		req.asker = *w.asker
	}
	from, err := s.place(ctx, b, req, paused)
	if narrow := req.asked.Narrow; narrow != nil && client.CodeOf(err) == codeWiderThanProfile {
		req.asked.Narrow = narrowest(*narrow)
		from, err = s.place(ctx, b, req, paused)
	}
	if err != nil {
		return seed{}, err
	}
	from.row.Placement.Asked = was.Asked
	from.row.Placement.OpenedBy = was.OpenedBy
	from.row.Placement.OpenerName = was.OpenerName
	return from, checkSameMachine(was, from.row.Placement)
}

// codeWiderThanProfile is how the built-in policy refuses a narrowing that asks for more than the profile has.
const codeWiderThanProfile client.Code = "wider_than_profile"

// narrowest replaces a narrowing that today's profile no longer contains with one that is within both.
func narrowest(n client.Narrowing) *client.Narrowing {
	n.Image = ""
	if n.RunMode != client.ModePaired {
		n.RunMode = ""
	}
	if n.Egress != nil {
		n.Egress = &client.Egress{Level: client.EgressNone}
	}
	return &n
}

// checkSameMachine refuses a waking whose commands would run where the session's files are not.
func checkSameMachine(was, now store.Placement) error {
	switch {
	case was.Device != nil && (now.Device == nil || now.Device.ID != was.Device.ID):
		return fault.New(client.CodeDeviceNoLongerSelected, "the session's files are on device %s, which profile %s no longer chooses",
			was.Device.Name, now.Profile.Name)
	case was.Device == nil && now.Device != nil:
		problem := fault.New(client.CodeSessionDiffers, "the session's files are in a sandbox, and profile %s now runs on device %s",
			now.Profile.Name, now.Device.Name)
		return fault.WithHint(problem, "Put a profile with a sandbox in force, or restart the session, which deletes its files.")
	}
	return nil
}
