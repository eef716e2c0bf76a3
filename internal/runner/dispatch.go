//go:build linux || darwin

package runner

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/remit-exec/remit/devicelink"
)

// Access says what a call does to a computer, and so whether it needs the owner's consent.
type Access int

const (
	// AccessWork reads or changes the computer, and needs consent first. It is the zero value, so a new call needs
	// consent unless its route says otherwise.
	AccessWork Access = iota
	// AccessCommand starts or follows a command. Consent is asked when the command starts, through [Config.Admit]. A
	// command that has started can always be followed to its end.
	AccessCommand
	// AccessHistory reads or undoes what a session has changed. It needs consent, and works after the session's end.
	AccessHistory
	// AccessGate prepares a session's way to the gate. It starts nothing, so it needs no consent.
	AccessGate
	// AccessStop only ends processes, or pauses and continues them, which no owner refuses.
	AccessStop
)

// Note is a line for the log of a device's owner.
type Note struct{ Action, Subject string }

// Route says what a call needs, and how a session serves it.
type Route struct {
	Access Access
	// NeedsWorkDir says that the session's work directory must exist.
	NeedsWorkDir bool
	// Notes are what the owner's log shows of the call, once it has been allowed.
	Notes []Note

	serve func(*Session, devicelink.Caller, *devicelink.Channel)
}

// ErrUnknownCall answers a call that has no route.
var ErrUnknownCall = &devicelink.Error{Kind: devicelink.KindFailed, Message: devicelink.ErrUnknownCall.Error()}

// RouteOf is the one table of the calls that a session serves, in a sandbox and on a device. It knows no other call. The
// calls about the runner itself never get here: a sandbox takes its Measure and those about its disk first, and a device
// its Welcome, Update, Listen, Take and Report.
func RouteOf(call devicelink.Call) (_ Route, known bool) {
	switch call := call.(type) {
	case *devicelink.Attach:
		return Route{
			Access: AccessCommand,
			serve:  func(s *Session, caller devicelink.Caller, c *devicelink.Channel) { s.attach(caller, call, c) },
		}, true

	case *devicelink.Stdin:
		return Route{
			serve: func(s *Session, _ devicelink.Caller, c *devicelink.Channel) { Answer(c, s.stdin(call, c)) },
		}, true

	case *devicelink.FileRequest:
		return Route{
			NeedsWorkDir: true,
			Notes:        []Note{{string(call.Op), strings.TrimSpace(call.Path + " " + call.To)}},
			serve: func(s *Session, caller devicelink.Caller, c *devicelink.Channel) {
				watched := s.watch(caller, call.Watch)
				if s.Confined != nil {
					unwatched := *call
					unwatched.Watch = nil
					s.Confined.relay(&unwatched, c, watched)
					return
				}
				end := s.file(call, c)
				watched()
				Answer(c, end)
			},
		}, true

	case devicelink.Dial:
		return Route{
			Notes: []Note{{"connect", fmt.Sprint("port ", call.Port)}},
			serve: inside(call, func(s *Session, c *devicelink.Channel) { s.dialPort(c, call.Port) }),
		}, true

	case *devicelink.Setup:
		return Route{
			Access: AccessGate,
			serve: func(s *Session, _ devicelink.Caller, c *devicelink.Channel) {
				switch {
				case s.Confined != nil:
					Answer(c, devicelink.End{Error: describe(s.Confined.setUp(call))})
				case s.Forward != nil:
					Answer(c, devicelink.End{Error: describe(s.setUp(call))})
				default:
					Answer(c, devicelink.End{Error: ErrUnknownCall})
				}
			},
		}, true

	case *devicelink.Inspect:
		return Route{
			NeedsWorkDir: call.Watch != nil,
			Notes:        reviewNotes(call),
			serve: func(s *Session, caller devicelink.Caller, c *devicelink.Channel) {
				Answer(c, s.inspect(caller, call))
			},
		}, true

	case *devicelink.History:
		return Route{
			Access: AccessHistory,
			Notes:  []Note{historyNote(call)},
			serve: func(s *Session, caller devicelink.Caller, c *devicelink.Channel) {
				Answer(c, History(s.Snapshots, caller, call))
			},
		}, true

	case devicelink.ListSkills:
		return Route{
			serve: inside(call, func(s *Session, c *devicelink.Channel) { Answer(c, devicelink.End{Skills: s.skills()}) }),
		}, true

	case devicelink.FindPrograms:
		return Route{
			serve: inside(call, func(s *Session, c *devicelink.Channel) {
				Answer(c, devicelink.End{Missing: s.missing(call.Names)})
			}),
		}, true

	case devicelink.KillAll:
		return Route{
			Access: AccessStop,
			serve: func(s *Session, _ devicelink.Caller, c *devicelink.Channel) {
				s.processes().KillAll()
				s.SetPaused(false)
				Answer(c, devicelink.End{})
			},
		}, true

	case devicelink.Suspend, devicelink.Continue:
		return Route{
			Access: AccessStop,
			serve: func(s *Session, _ devicelink.Caller, c *devicelink.Channel) {
				s.SetPaused(call == devicelink.Suspend{})
				Answer(c, devicelink.End{})
			},
		}, true

	case devicelink.Finish:
		return Route{
			Access: AccessStop,
			serve: func(s *Session, _ devicelink.Caller, c *devicelink.Channel) {
				s.Finish()
				Answer(c, devicelink.End{})
			},
		}, true
	}
	return Route{}, false
}

// inside returns what serves a call where the session's commands are, which may be in a confinement.
func inside(
	call devicelink.Call, serve func(*Session, *devicelink.Channel),
) func(*Session, devicelink.Caller, *devicelink.Channel) {
	return func(s *Session, _ devicelink.Caller, c *devicelink.Channel) {
		if s.Confined != nil {
			s.Confined.relay(call, c, func() {})
		} else {
			serve(s, c)
		}
	}
}

func reviewNotes(call *devicelink.Inspect) []Note {
	var notes []Note
	for _, script := range call.Scripts {
		notes = append(notes, Note{"review", script})
	}
	return notes
}

func historyNote(call *devicelink.History) Note {
	subject := cmp.Or(call.ID, "the latest changes")
	if call.UndoID != "" {
		return Note{"undo", subject}
	}
	return Note{"diff", subject}
}

// Serve has a session serve the route's call. On a device, the owner's consent comes first.
func (r Route) Serve(s *Session, caller devicelink.Caller, c *devicelink.Channel) {
	r.serve(s, caller, c)
}

// Refuse answers the route's call with why it is not served.
func (r Route) Refuse(c *devicelink.Channel, why *devicelink.Error) {
	if r.Access == AccessCommand {
		_ = c.Send(devicelink.Message{Exit: &devicelink.Exit{Code: 125, Error: why}})
		return
	}
	Answer(c, devicelink.End{Error: why})
}

// Answer ends a call. If that cannot be sent, the broker sees the same broken link.
func Answer(c *devicelink.Channel, end devicelink.End) { _ = c.Send(devicelink.Message{End: &end}) }

// Calls adapts a function that serves typed calls to [devicelink.Uplink.Serve]. A message that is no call is refused.
func Calls(
	serve func(devicelink.Caller, devicelink.Call, *devicelink.Channel),
) func(devicelink.Caller, devicelink.Message, *devicelink.Channel) {
	return func(caller devicelink.Caller, first devicelink.Message, c *devicelink.Channel) {
		call, err := first.Call()
		if err != nil {
			Answer(c, devicelink.End{Error: ErrUnknownCall})
			return
		}
		serve(caller, call, c)
	}
}

// Handle serves one call in a sandbox, which has no owner to ask.
func (s *Session) Handle(caller devicelink.Caller, call devicelink.Call, c *devicelink.Channel) {
	route, known := RouteOf(call)
	if !known {
		Answer(c, devicelink.End{Error: ErrUnknownCall})
		return
	}
	route.Serve(s, caller, c)
}
