// Package devicelink is the link between a broker and a runner: one SSH connection, over any byte
// stream, in which the runner is always the client.
//
// The runner proves its key, checks the broker's, and sends a [Hello]. From then on the broker
// opens a [Channel] for each [Call]. These are the messages that follow each call:
//
//	Attach       runner: Started, output Data..., Exit      broker: Proceed, Ack, Signal, Resize..., Release
//	Stdin        broker: Data..., End                       runner: End
//	FileRequest  the sender: Data..., End; after a write    runner: End
//	Dial         runner: End; then both: Data..., End
//	Setup, KillAll, Finish, Suspend, Continue, ListSkills, FindPrograms, Inspect, History   runner: End
//	Hold         runner: End; the broker then closes the channel   (in a sandbox)
//	Measure      runner: End                                (in a sandbox)
//	SaveDisk     runner: Data..., End                       (in a sandbox)
//	RestoreDisk  broker: Data..., End; runner: End          (in a sandbox)
//	Listen       runner: End, Connection...                 (on a device)
//	Take         runner: End; then both: Data..., End       (on a device)
//	Report       runner: End                                (on a device)
//	Welcome      runner: End                                (on a device)
//	Update       broker: Data..., End; runner: End          (on a device)
//
// Output is addressed by offset, and the runner keeps it until it is acknowledged, so after a
// broken link an Attach goes on where the last one stopped. A runner remembers an exec until it is
// released, so an Attach that repeats its command starts nothing.
//
// The runner opens two kinds of channel, each of which carries the bare bytes of one connection:
// from the agent side to the broker, and through the gate to a [Destination]. Where the two share a
// kernel, the broker hands the runner a socket for the latter instead.
// The broker trusts nothing that a runner sends: who it is follows from the stream and the key.
package devicelink

import (
	"net/netip"
	"time"
)

// Version is the version of the protocol. Adding a field to a message does not change it.
const Version = 1

const (
	// brokerVersion carries the fence, in a line that the key exchange signs.
	brokerVersion = "Remit fence=%d"

	helloRequest = "hello@remit"
	pingRequest  = "ping@remit"
	byeRequest   = "goodbye@remit"
	callChannel  = "call@remit"
	agentChannel = "agent@remit"
	gateChannel  = "gate@remit"

	// answerWithin bounds the handshake, a ping, the opening of a channel, and the discarding of a failed upload.
	answerWithin = 20 * time.Second
	// closeWithin bounds the closing of one, which may be queued behind its data.
	closeWithin = time.Minute
)

const (
	// MaxData is the most that one [Data] message carries.
	MaxData = 256 << 10
	// OutputWindow is the most unacknowledged output that a runner may send on one stream.
	OutputWindow = 1 << 20
	// MaxGateConns is the most connections that one runner may have open to the gate.
	MaxGateConns = 4096
	// MaxSkills is the most skills that a runner lists.
	MaxSkills = 200
	// MaxSkillHead is how much it reads of each.
	MaxSkillHead = 8 << 10
)

// Hello introduces a runner.
type Hello struct {
	Version int `json:"version"`
	// BootID is new each time the runner starts. A command is only ever sent to one boot.
	BootID string `json:"bootId"`
	Traits
	// Device is nil for a sandbox.
	Device *Device `json:"device,omitempty"`
	// Isolation is nil for a device.
	Isolation *Isolation `json:"isolation,omitempty"`
}

// Traits are what a runner's [Setup] must suit.
type Traits struct {
	// Captures says that programs reach the gate without proxy variables.
	Captures bool `json:"captures,omitempty"`
	// NeedsRoots says that the image trusts no certificate authority.
	NeedsRoots bool `json:"needsRoots,omitempty"`
}

// Destination is where a connection from a sandbox wants to go.
type Destination struct {
	// Host is a name or an address.
	Host string `json:"host,omitempty"`
	Port uint16 `json:"port,omitempty"`
	// Proxy says that the connection names its destination itself, as it would to an HTTP proxy.
	Proxy bool `json:"proxy,omitempty"`
}

// Setup gives a sandbox what its session has, in place of any earlier Setup. It holds no secret.
type Setup struct {
	// Env is for every later command.
	Env []string `json:"env,omitempty"`
	// Trust holds certificates in PEM, to be trusted besides the image's own. If it is empty, trust stays as it is.
	Trust string `json:"trust,omitempty"`
	// Roots stand in for the image's own, if it has none.
	Roots    string      `json:"roots,omitempty"`
	Files    []SetupFile `json:"files,omitempty"`
	Forwards []Forward   `json:"forwards,omitempty"`
	// OwnStores, if it is set, is for the programs that do not read certificates from a file in PEM.
	OwnStores *OwnStores `json:"ownStores,omitempty"`
}

// OwnStores has a runner put what it trusts into a key store for Java, and give Chromium its database.
type OwnStores struct {
	// NSS is a cert9.db for the home, which is written unless the home has one. It may be empty.
	NSS []byte `json:"nss,omitempty"`
}

// SetupFile is a program's configuration.
type SetupFile struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

// Forward is a port on the sandbox's loopback that leads to the gate.
type Forward struct {
	From netip.AddrPort `json:"from"`
	To   Destination    `json:"to"`
}

// Caller is on whose behalf a call is made. A device's owner sees it, and can refuse it.
type Caller struct {
	SessionID    string `json:"sessionId"`
	Scope        string `json:"scope,omitempty"`
	Conversation string `json:"conversation,omitempty"`
	Actor        string `json:"actor,omitempty"`
	Trigger      string `json:"trigger,omitempty"`
}

// callOpening opens a channel. It carries the first message if that is small, which saves a round trip.
type callOpening struct {
	Caller
	First *Message `json:"first,omitempty"`
}

// maxOpening is well within the packet that every SSH implementation takes.
const maxOpening = 16 << 10

// Message is one message on a channel, as it is on the wire. One field is set. The first group holds the calls, which
// are best made with [Link.Start] and read with [Message.Call].
type Message struct {
	Attach *Attach      `json:"attach,omitempty"`
	Stdin  *Stdin       `json:"stdin,omitempty"`
	File   *FileRequest `json:"file,omitempty"`
	Setup  *Setup       `json:"setup,omitempty"`
	// Dial connects to a port on loopback.
	Dial uint16 `json:"dial,omitempty"`
	// KillAll ends every process of the session.
	KillAll bool `json:"killAll,omitempty"`
	// Finish does too, for good, and takes Remit's own files out of the work directory.
	Finish bool `json:"finish,omitempty"`
	// Skills asks for those in the work directory, and Find which of some programs are missing.
	Skills      bool         `json:"skills,omitempty"`
	Find        []string     `json:"find,omitempty"`
	Inspect     *Inspect     `json:"inspect,omitempty"`
	History     *History     `json:"history,omitempty"`
	Welcome     *Welcome     `json:"welcome,omitempty"`
	Update      *Update      `json:"update,omitempty"`
	Suspend     bool         `json:"suspend,omitempty"`
	Continue    bool         `json:"continue,omitempty"`
	Hold        bool         `json:"hold,omitempty"`
	SaveDisk    *SaveDisk    `json:"saveDisk,omitempty"`
	RestoreDisk *RestoreDisk `json:"restoreDisk,omitempty"`
	Measure     *Measure     `json:"measure,omitempty"`
	Listen      bool         `json:"listen,omitempty"`
	Take        uint64       `json:"take,omitempty"`
	Report      *Report      `json:"report,omitempty"`

	Data *Data `json:"-"`
	End  *End  `json:"end,omitempty"`

	Connection *Connection `json:"connection,omitempty"`

	Proceed bool `json:"proceed,omitempty"`
	// Started says that the runner knows the exec, so that it may be sent stdin.
	Started bool  `json:"started,omitempty"`
	Exit    *Exit `json:"exit,omitempty"`
	// Ack says up to where the runner may forget each output stream.
	Ack *Offsets `json:"ack,omitempty"`
	// Signal is a name without SIG. KILL ends the exec's whole process tree.
	Signal string        `json:"signal,omitempty"`
	Resize *TerminalSize `json:"resize,omitempty"`
	// Release says that the exit is stored, and that the exec will never be asked for again.
	Release bool `json:"release,omitempty"`
}

// Stream numbers an exec's outputs.
type Stream uint8

// The output streams.
const (
	Stdout Stream = iota
	Stderr
)

// Offsets holds an offset for each [Stream].
type Offsets [2]int64

// Data is a run of bytes. Stream and Offset have meaning only for output.
type Data struct {
	Stream Stream
	Offset int64
	Bytes  []byte
}

// Attach starts an exec if the runner does not know it, and follows its output.
type Attach struct {
	ExecID string `json:"execId"`
	// Command is nil when the exec must not be started any more.
	Command *Command `json:"command,omitempty"`
	From    Offsets  `json:"from"`
	// Held lets the runner get ready while the broker stores the exec. The command starts only if
	// the next message is Proceed.
	Held bool `json:"held,omitempty"`
}

// Command is what to run: shell text, or a program and its arguments.
type Command struct {
	Shell     string        `json:"shell,omitempty"`
	Argv      []string      `json:"argv,omitempty"`
	Dir       string        `json:"dir,omitempty"`
	Env       []string      `json:"env,omitempty"`
	Stdin     []byte        `json:"stdin,omitempty"`
	OpenStdin bool          `json:"openStdin,omitempty"`
	Terminal  *TerminalSize `json:"terminal,omitempty"`
	Timeout   time.Duration `json:"timeout,omitempty"`
	Watch     *Watch        `json:"watch,omitempty"`
	// AsRoot is only for a runner whose [Isolation] has Root.
	AsRoot bool `json:"asRoot,omitempty"`
	// Reversible says that the broker's review found nothing in it that cannot be undone. It is set only for a device.
	Reversible bool `json:"reversible,omitempty"`
}

// TerminalSize is the size of a PTY.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Exit is how an exec ended. It follows the last of its output.
type Exit struct {
	// Code is the status, or 128+N for signal N.
	Code     int    `json:"code"`
	Signal   string `json:"signal,omitempty"`
	TimedOut bool   `json:"timedOut,omitempty"`
	// OutOfMemory says that it, or the child whose status it took, was killed as memory ran out.
	OutOfMemory bool `json:"outOfMemory,omitempty"`
	// Output is how many bytes each stream had in all.
	Output Offsets `json:"output"`
	// Error says why it never started, or why the runner ended it.
	Error *Error `json:"error,omitempty"`
}

// Stdin gives an exec input from an offset on, or at the end if the offset is negative. The runner
// skips what the exec has already.
type Stdin struct {
	ExecID string `json:"execId"`
	Offset int64  `json:"offset"`
	// EOF closes the exec's stdin after this input.
	EOF bool `json:"eof,omitempty"`
}

// End ends a run of data, or answers a call.
type End struct {
	Error *Error `json:"error,omitempty"`
	// Offset is how much stdin the exec has been given.
	Offset   int64      `json:"offset,omitempty"`
	Files    []FileInfo `json:"files,omitempty"`
	Skills   []Skill    `json:"skills,omitempty"`
	Missing  []string   `json:"missing,omitempty"`
	Findings *Findings  `json:"findings,omitempty"`
	Changes  *Changes   `json:"changes,omitempty"`
	// Fingerprint answers [SaveDisk], and Skipped answers [RestoreDisk].
	Fingerprint string `json:"fingerprint,omitempty"`
	Skipped     int    `json:"skipped,omitempty"`
	// Usage answers [Measure].
	Usage Usage `json:"usage,omitzero"`
}

// Error is a failure at the runner.
type Error struct {
	Kind    ErrorKind `json:"kind"`
	Message string    `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrorKind classifies an [Error].
type ErrorKind string

// The kinds of error.
const (
	KindFailed        ErrorKind = "failed"
	KindNotFound      ErrorKind = "notFound"
	KindExists        ErrorKind = "exists"
	KindNotExecutable ErrorKind = "notExecutable"
	KindNoSpace       ErrorKind = "noSpace"
	KindClosed        ErrorKind = "closed"
	KindUnknownExec   ErrorKind = "unknownExec"
	// KindConflict is an undo that would overwrite what is not the turn's.
	KindConflict ErrorKind = "conflict"
	// KindDamaged is an archive of a disk that is not whole.
	KindDamaged ErrorKind = "damaged"
	// KindRefused is work that a device's owner does not accept.
	KindRefused ErrorKind = "refused"
	// KindInterrupted is a command that ended with its runner, and KindLinkLost one that outlived its grace.
	KindInterrupted ErrorKind = "interrupted"
	KindLinkLost    ErrorKind = "linkLost"
)
