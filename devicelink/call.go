package devicelink

import (
	"context"
	"errors"
)

// Call is what a broker asks of a runner. It is one of [*Attach], [*Stdin], [*FileRequest], [*Setup], [*Inspect],
// [*History], [*Welcome], [*Update], [Dial], [KillAll], [Finish], [Suspend], [Continue], [ListSkills], [FindPrograms],
// [Hold], [*Measure], [*SaveDisk], [*RestoreDisk], [Listen], [Take] and [*Report].
//
// On the wire a call is the first [Message] of a channel, with that call's one field set.
type Call interface{ message() Message }

// Dial connects to a port on the runner's loopback.
type Dial struct{ Port uint16 }

// KillAll ends every process of the session. More can be started afterwards.
type KillAll struct{}

// Finish ends every process of the session for good, and takes Remit's own files out of the work directory.
type Finish struct{}

// Suspend stops every process of the session where it is, and lets no command start. That lasts until [Continue] or
// [KillAll], and on a device until its next link.
type Suspend struct{}

// Continue undoes [Suspend].
type Continue struct{}

// ListSkills asks for the skills in the work directory.
type ListSkills struct{}

// FindPrograms asks which of some programs are missing. It needs at least one name.
type FindPrograms struct{ Names []string }

func (c *Attach) message() Message      { return Message{Attach: c} }
func (c *Stdin) message() Message       { return Message{Stdin: c} }
func (c *FileRequest) message() Message { return Message{File: c} }
func (c *Setup) message() Message       { return Message{Setup: c} }
func (c *Inspect) message() Message     { return Message{Inspect: c} }
func (c *History) message() Message     { return Message{History: c} }
func (c *Welcome) message() Message     { return Message{Welcome: c} }
func (c *Update) message() Message      { return Message{Update: c} }
func (c Dial) message() Message         { return Message{Dial: c.Port} }
func (KillAll) message() Message        { return Message{KillAll: true} }
func (Finish) message() Message         { return Message{Finish: true} }
func (Suspend) message() Message        { return Message{Suspend: true} }
func (Continue) message() Message       { return Message{Continue: true} }
func (ListSkills) message() Message     { return Message{Skills: true} }
func (c FindPrograms) message() Message { return Message{Find: c.Names} }

// ErrUnknownCall says that the first message of a channel is not exactly one call. That is how a call from a later
// version looks, since its field is unknown here.
var ErrUnknownCall = errors.New("this runner does not know the call")

// Call returns the call that the first message of a channel makes, or [ErrUnknownCall].
func (m Message) Call() (Call, error) {
	var calls []Call
	add := func(isSet bool, call Call) {
		if isSet {
			calls = append(calls, call)
		}
	}
	add(m.Attach != nil, m.Attach)
	add(m.Stdin != nil, m.Stdin)
	add(m.File != nil, m.File)
	add(m.Setup != nil, m.Setup)
	add(m.Inspect != nil, m.Inspect)
	add(m.History != nil, m.History)
	add(m.Welcome != nil, m.Welcome)
	add(m.Update != nil, m.Update)
	add(m.Dial != 0, Dial{Port: m.Dial})
	add(m.KillAll, KillAll{})
	add(m.Finish, Finish{})
	add(m.Suspend, Suspend{})
	add(m.Continue, Continue{})
	add(m.Hold, Hold{})
	add(m.SaveDisk != nil, m.SaveDisk)
	add(m.RestoreDisk != nil, m.RestoreDisk)
	add(m.Measure != nil, m.Measure)
	add(m.Listen, Listen{})
	add(m.Take != 0, Take{ID: m.Take})
	add(m.Report != nil, m.Report)
	add(m.Skills, ListSkills{})
	add(m.Find != nil, FindPrograms{Names: m.Find})
	if len(calls) != 1 {
		return nil, ErrUnknownCall
	}
	return calls[0], nil
}

// Start opens a channel for a call. The caller must close the channel.
func (l *Link) Start(caller Caller, call Call) (*Channel, error) {
	return l.Open(caller, call.message())
}

// Request makes a call that has only an answer. If ctx ends first, the runner is taken for dead, and the link is
// closed.
func (l *Link) Request(ctx context.Context, caller Caller, call Call) (*End, error) {
	return l.Ask(ctx, caller, call.message())
}
