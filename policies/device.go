package policies

// Device is the device that a placement concerns.
type Device struct {
	Name      string  `json:"name"`
	Scope     string  `json:"scope" doc:"Who owns it."`
	State     string  `json:"state" enum:"enabled,disabled,revoked,missing" doc:"missing is deleted, or never declared."`
	Presence  string  `json:"presence" enum:"online,offline,paused,updating"`
	System    *System `json:"system,omitempty" doc:"What its runner last said. Missing until it has connected."`
	GrantedAt string  `json:"grantedAt" doc:"The nearest scope that gives it to input.scope, which for a member's own is their direct chat. Empty if none does."`
	Selected  bool    `json:"selected" doc:"The session's profile, as it is now, still chooses it."`
	Turns     int     `json:"turns" doc:"How many other turns are working on it."`
	MaxTurns  int     `json:"maxTurns"`

	Confinement *Confinement `json:"confinement,omitempty" doc:"What its owner lets commands have, as its runner last said. Missing if there is none."`
	OwnerAsks   string       `json:"ownerAsks,omitempty" enum:"irreversible,always" doc:"Which work waits for its owner's own approval."`
}

// Confinement is what a device's owner lets commands have.
type Confinement struct {
	Folders   []Folder `json:"folders" nullable:"false" doc:"What commands can use, besides their work directory."`
	Network   string   `json:"network" enum:"own,none,gate"`
	Env       []string `json:"env" nullable:"false" doc:"The owner's variables that commands get, besides the harmless ones."`
	Unguarded []string `json:"unguarded" nullable:"false" doc:"The guards that the owner has lifted: secrets, git or settings."`
}

// Folder is one of a [Confinement].
type Folder struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly"`
}

// System describes a device's computer.
type System struct {
	OS       string `json:"os" doc:"As Go names it: linux, darwin, windows."`
	Arch     string `json:"arch"`
	Hostname string `json:"hostname"`
	User     string `json:"user"`
	Root     bool   `json:"root"`
	Home     string `json:"home"`
	Runner   string `json:"runner" doc:"The runner's version."`
}

// Skill is a skill in a session's work directory.
type Skill struct {
	Name    string   `json:"name"`
	Missing []string `json:"missing" nullable:"false" doc:"The programs that it requires, and that are not there."`
}

// Withheld is a capability, or a skill, that a session does not get.
type Withheld struct {
	// Capability is a capability's name, or skill:NAME.
	Capability string `json:"capability"`
	Code       string `json:"code"`
	Message    string `json:"message"`
	Hint       string `json:"hint,omitempty"`
}
