package session

import "github.com/remit-exec/remit/internal/lib/lifecycle"

// state is how far a session has come in this broker, in one run. A session that wakes begins again at stateOpening.
type state string

const (
	// stateOpening counts towards the broker's limit, and is being stored. Its lock is held throughout.
	stateOpening state = "opening"
	// stateActive takes turns and work.
	stateActive state = "active"
	// stateSuspended is paused, and still has its sandboxes, in which the processes are stopped where they were.
	stateSuspended state = "suspended"
	// stateStopping is paused, and is saving its disks and giving up its targets.
	stateStopping state = "stopping"
	// stateStopped is paused, and has nothing left but its row and its disks.
	stateStopped state = "stopped"
	// stateEnding has its end stored, and its targets are being cleared up.
	stateEnding state = "ending"
	// stateEnded has nothing left but its row, and any disks that are kept.
	stateEnded state = "ended"
	// stateDiscarded could not be stored, so to its callers this run never began.
	stateDiscarded state = "discarded"
)

// event is something that happens to a session.
type event string

const (
	eventStored     event = "stored"
	eventNotStored  event = "not stored"
	eventSuspended  event = "suspension stored"
	eventContinued  event = "continued"
	eventStopStored event = "stop stored"
	// eventNotSaved keeps the sandboxes, since they have the only copy of some files.
	eventNotSaved  event = "disks not saved"
	eventEndStored event = "end stored"
	eventClearedUp event = "cleared up"
)

var transitions = lifecycle.Table[state, event]{
	stateOpening: {
		eventStored:    stateActive,
		eventNotStored: stateDiscarded,
	},
	stateActive: {
		eventSuspended:  stateSuspended,
		eventStopStored: stateStopping,
		eventEndStored:  stateEnding,
	},
	stateSuspended: {
		eventContinued:  stateActive,
		eventStopStored: stateStopping,
		eventEndStored:  stateEnding,
	},
	stateStopping: {
		eventNotSaved:  stateSuspended,
		eventClearedUp: stateStopped,
		eventEndStored: stateEnding,
	},
	stateEnding: {
		eventClearedUp: stateEnded,
	},
}

// live reports whether a session in this state has begun, has yet to end, and is in memory.
func (s state) live() bool { return transitions.Allows(s, eventEndStored) }

// apply moves the session to its next state. The lock is held.
func (ses *session) apply(e event) {
	was := ses.state
	ses.state = transitions.Next(was, e)
	if ses.state == was {
		return
	}
	close(ses.changed)
	ses.changed = make(chan struct{})
	if ses.state == stateEnded || ses.state == stateStopped || ses.state == stateDiscarded {
		close(ses.gone)
	}
}
