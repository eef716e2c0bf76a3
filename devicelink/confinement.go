package devicelink

// Confinement is what a computer's owner lets commands have. The runner enforces it, and only reports it to a broker.
type Confinement struct {
	// Folders are there at their real paths, besides the session's work directory.
	Folders []Folder `json:"folders,omitempty"`
	Network Network  `json:"network"`
	// Env names the owner's variables that commands get, besides the harmless ones.
	Env []string `json:"env,omitempty"`
	// Unguarded are the guards that the owner has lifted.
	Unguarded []Guard `json:"unguarded,omitempty"`
}

// Folder is one that confined commands can use.
type Folder struct {
	// Path is absolute, and holds no symlink.
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// Network is what confined commands can connect to.
type Network string

// The networks.
const (
	// NetworkOwn is the computer's own.
	NetworkOwn  Network = "own"
	NetworkNone Network = "none"
	// NetworkGate is what the session's profile allows, through the broker's gate.
	NetworkGate Network = "gate"
)

// Guard is a protection within a confinement's folders.
type Guard string

// The guards.
const (
	// GuardSecrets hides secret files.
	GuardSecrets Guard = "secrets"
	// GuardGit keeps git's hooks and configuration as they are.
	GuardGit Guard = "git"
	// GuardSettings keeps the settings of editors and agents as they are.
	GuardSettings Guard = "settings"
)

// UsesGate reports whether commands connect through the gate. c is nil for a device with no confinement.
func (c *Confinement) UsesGate() bool { return c != nil && c.Network == NetworkGate }

// A device's connections reach the gate by calls that the broker makes, and not by channels that the runner opens. So
// whose connection it is follows from the call, and a replica relays it as it does any other call.

// Listen asks for the connections that a session's commands make on a device. The runner answers at once, and then sends a
// [Connection] for each, until the channel is closed. A later Listen takes this one's place.
type Listen struct{}

// Connection is one that waits for the broker to take it.
type Connection struct {
	ID uint64      `json:"id"`
	To Destination `json:"to"`
}

// Take takes a [Connection]. The rest of the call carries its bytes.
type Take struct{ ID uint64 }

// Report tells a device's owner of a command that the broker has not sent. Older runners do not know it.
type Report struct {
	// Held says that the command waits for an approval. Otherwise it has been refused.
	Held    bool   `json:"held,omitempty"`
	Command string `json:"command"`
	Reason  string `json:"reason"`
}

func (Listen) message() Message    { return Message{Listen: true} }
func (c Take) message() Message    { return Message{Take: c.ID} }
func (c *Report) message() Message { return Message{Report: c} }
