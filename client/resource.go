package client

// Kind is the kind of a resource.
type Kind string

// The kinds of resource.
const (
	KindSettings  Kind = "Settings"
	KindOrg       Kind = "Org"
	KindMember    Kind = "Member"
	KindProfile   Kind = "Profile"
	KindConnector Kind = "Connector"
	KindDevice    Kind = "Device"
	KindScope     Kind = "Scope"
)

// Ref names a resource. Scope is the resource's owner, and is empty for settings, orgs and scopes.
type Ref struct {
	Kind  Kind   `json:"kind" enum:"Settings,Org,Member,Profile,Connector,Device,Scope"`
	Name  string `json:"name,omitempty"`
	Scope string `json:"scope,omitempty"`
}

// Resources holds resources by kind.
type Resources struct {
	Settings   *Settings   `json:"settings,omitempty"`
	Orgs       []Org       `json:"orgs,omitempty"`
	Members    []Member    `json:"members,omitempty"`
	Profiles   []Profile   `json:"profiles,omitempty"`
	Connectors []Connector `json:"connectors,omitempty"`
	Devices    []Device    `json:"devices,omitempty"`
	Scopes     []Scope     `json:"scopes,omitempty"`
	Next       string      `json:"next,omitempty" doc:"The cursor of the next page."`
}

// Settings are the service administrator's switches for the whole broker.
type Settings struct {
	Ref
	RunModes *bool `json:"runModes" doc:"While false, every new session runs in sandbox mode."`
}

// Org is the root of a tree of scopes, and is isolated from every other org. Only the service administrator edits it.
type Org struct {
	Ref
	PrivateRanges []string `json:"privateRanges,omitempty" doc:"The address ranges that its routes may cover."`
	Images        []string `json:"images,omitempty" doc:"The images that it may use; * matches any text."`
	Quotas        Quotas   `json:"quotas,omitzero" required:"false"`
}

// Quotas limit an org's share of a broker. A field that is zero sets no limit.
type Quotas struct {
	Sessions          int64 `json:"sessions,omitempty" doc:"How many are live at once."`
	Execs             int64 `json:"execs,omitempty" doc:"How many commands run or wait at once."`
	RequestsPerMinute int64 `json:"requestsPerMinute,omitempty" doc:"Of all its tokens and agents. They may all come at once."`
	Storage           Size  `json:"storage,omitempty" doc:"How much its disks and templates take together."`
}

// Role is what a member may do in an org.
type Role string

// The roles.
const (
	RoleOwner  Role = "owner"
	RoleAdmin  Role = "admin"
	RoleMember Role = "member"
)

// Member is a person in an org.
type Member struct {
	Ref
	Role  Role   `json:"role,omitempty" enum:"owner,admin,member"`
	Email string `json:"email,omitempty" doc:"By which the identity provider knows them."`
}

// RunMode says where a session's commands run.
type RunMode string

// The run modes.
const (
	// ModeSandbox puts the agent and its commands in one container.
	ModeSandbox RunMode = "sandbox"
	// ModePaired puts the commands in a second container.
	ModePaired RunMode = "paired"
	// ModeDevice runs the commands on someone's computer.
	ModeDevice RunMode = "device"
)

// EgressLevel says how much of the network a sandbox may reach.
type EgressLevel string

// The egress levels, narrowest first.
const (
	EgressNone      EgressLevel = "none"
	EgressAllowlist EgressLevel = "allowlist"
	EgressPublic    EgressLevel = "public"
	// EgressUnrestricted is what a session on a device has. No profile sets it.
	EgressUnrestricted EgressLevel = "unrestricted"
)

// Egress is a sandbox's reach into the public network.
type Egress struct {
	Level EgressLevel  `json:"level,omitempty" enum:"none,allowlist,public"`
	Hosts []string     `json:"hosts,omitempty" doc:"Each a name, *.NAME or an address, with :PORT or for any port."`
	Rules []EgressRule `json:"rules,omitempty"`
}

// EgressRule allows some of the traffic to a host. A list that is left out allows any value. If the rule has methods or
// paths, the gate terminates TLS, and allows only HTTP.
type EgressRule struct {
	Host    string   `json:"host"`
	Ports   []int    `json:"ports,omitempty"`
	Methods []string `json:"methods,omitempty" doc:"A switch of protocol, as to a WebSocket, is the method UPGRADE."`
	Paths   []string `json:"paths,omitempty" doc:"* matches within a segment, and ** across them."`
}

// Route allows a sandbox to reach private addresses. It has one of three forms: a CIDR; a host name with its address;
// or a host name or wildcard, with the CIDR that the name must resolve within.
type Route struct {
	CIDR    string   `json:"cidr,omitempty"`
	Host    string   `json:"host,omitempty"`
	Address string   `json:"address,omitempty"`
	Ports   []int    `json:"ports,omitempty"`
	Methods []string `json:"methods,omitempty" doc:"As in an egress rule."`
	Paths   []string `json:"paths,omitempty"`
}

// Limits bound one sandbox. A zero field takes its default.
type Limits struct {
	CPUs                 float64 `json:"cpus,omitempty"`
	Memory               Size    `json:"memory,omitempty"`
	Pids                 int64   `json:"pids,omitempty"`
	Disk                 Size    `json:"disk,omitempty"`
	Output               Size    `json:"output,omitempty" doc:"How much of each output stream of an exec is kept."`
	SessionOutput        Size    `json:"sessionOutput,omitempty" doc:"How much output of a session's ended execs is kept. The oldest goes first."`
	Connections          int64   `json:"connections,omitempty" doc:"How many a session has open through the gate."`
	ConnectionsPerMinute int64   `json:"connectionsPerMinute,omitempty" doc:"Each request that policy is asked about counts as one too."`
	GateAudit            Size    `json:"gateAudit,omitempty" doc:"How much a session's connections may add to the audit log."`
	Upload               Size    `json:"upload,omitempty" doc:"How much a session may send through the gate. There is no limit by default."`
}

// Timeouts bound a session's life. A zero field takes its default.
type Timeouts struct {
	Idle      Duration `json:"idle,omitempty" doc:"A session ends after this long with nothing to do, or pauses if it is persistent."`
	MaxLife   Duration `json:"maxLife,omitempty" doc:"A session ends this long after it opened or woke, or pauses if it is persistent."`
	TurnIdle  Duration `json:"turnIdle,omitempty" doc:"A turn ends after this long with nothing to do."`
	Paused    Duration `json:"paused,omitempty" doc:"A session ends after it has been paused this long."`
	KeepFiles Duration `json:"keepFiles,omitempty" doc:"The disk of a session that ended without being asked to is kept this long."`
}

// Mount makes a path of the broker's host visible on the exec side.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// Profile is a sandbox configuration, owned by an org or by a direct chat.
type Profile struct {
	Ref
	RunMode    RunMode           `json:"runMode,omitempty" enum:"sandbox,paired,device"`
	Device     string            `json:"device,omitempty" doc:"In device mode, where the commands run. Choosing it grants nothing."`
	Image      string            `json:"image,omitempty"`
	AgentImage string            `json:"agentImage,omitempty"`
	Egress     Egress            `json:"egress,omitzero" required:"false"`
	Routes     []Route           `json:"routes,omitempty"`
	Limits     Limits            `json:"limits,omitzero" required:"false"`
	Timeouts   Timeouts          `json:"timeouts,omitzero" required:"false"`
	Mounts     []Mount           `json:"mounts,omitempty"`
	OCIRuntime string            `json:"ociRuntime,omitempty"`
	Root       bool              `json:"root,omitempty" doc:"The exec side's image is writable, and commands there may run as root."`
	Persistent bool              `json:"persistent,omitempty" doc:"Its sessions pause, and do not end, when they are idle or their sandbox dies."`
	Template   string            `json:"template,omitempty" doc:"The template that its sessions start from, unless their request says from what."`
	OnStart    []string          `json:"onStart,omitempty" doc:"Shell commands that run on the exec side, in order, whenever a session starts or wakes."`
	Setup      []string          `json:"setup,omitempty" doc:"Shell commands that run once, in order. Its sessions start from the files that they leave."`
	Env        map[string]string `json:"env,omitempty" doc:"Variables for every command on the exec side. They are no place for a secret."`

	Irreversible OnIrreversible `json:"irreversible,omitempty" enum:"flag,ask,deny" doc:"What becomes of a command that destroys something for good."`
}

// OnIrreversible says what becomes of a command that destroys something that undo cannot bring back.
type OnIrreversible string

// The choices.
const (
	// IrreversibleFlag runs it with a warning in the audit log. This is the default.
	IrreversibleFlag OnIrreversible = "flag"
	IrreversibleAsk  OnIrreversible = "ask"
	IrreversibleDeny OnIrreversible = "deny"
)

// Ceiling is the most that a member's own profile may allow. A field that is left out takes the default that it has in
// a profile.
type Ceiling struct {
	RunMode  RunMode  `json:"runMode,omitempty" enum:"sandbox,paired" doc:"With paired, members cannot choose sandbox."`
	Egress   Egress   `json:"egress,omitzero" required:"false"`
	Routes   []Route  `json:"routes,omitempty"`
	Limits   Limits   `json:"limits,omitzero" required:"false"`
	Timeouts Timeouts `json:"timeouts,omitzero" required:"false"`
}

// Scope holds the choices made for an org, a workspace, a channel or a direct chat.
type Scope struct {
	Ref
	Profile    string   `json:"profile,omitempty"`
	Connectors []string `json:"connectors,omitempty" doc:"The org's connectors that it is granted."`
	Devices    []string `json:"devices,omitempty" doc:"The org's devices that it is granted."`
	Ceiling    *Ceiling `json:"ceiling,omitempty" doc:"Only on ORG/@*."`
}

// Change is what applying or deleting did to one resource.
type Change struct {
	Ref
	Result ChangeResult `json:"result" enum:"created,updated,unchanged,deleted"`
}

// ChangeResult is the outcome of a [Change].
type ChangeResult string

// The outcomes of a change.
const (
	ResourceCreated   ChangeResult = "created"
	ResourceUpdated   ChangeResult = "updated"
	ResourceUnchanged ChangeResult = "unchanged"
	ResourceDeleted   ChangeResult = "deleted"
)

// ProfileDetail is a profile with its defaults filled in, and where it is in force.
type ProfileDetail struct {
	Profile Profile        `json:"profile"`
	UsedBy  []string       `json:"usedBy" doc:"The scopes that chose it."`
	Default bool           `json:"default" doc:"Whether scopes with no choice of their own use it too."`
	Device  *ProfileDevice `json:"device,omitempty"`
}

// ScopeDetail holds the profile, connectors and devices that are in force for a scope. The scope need not be declared.
type ScopeDetail struct {
	Name       string           `json:"name"`
	ChosenAt   string           `json:"chosenAt" doc:"The scope whose choice applies."`
	Profile    Profile          `json:"profile"`
	Connectors []ConnectorGrant `json:"connectors,omitempty"`
	Devices    []DeviceStatus   `json:"devices,omitempty" doc:"Those in its scope."`

	Ceiling    *Ceiling  `json:"ceiling,omitempty" doc:"For direct chats: the most that a member's own profile may have, with its defaults filled in."`
	CeilingSet bool      `json:"ceilingSet,omitempty" doc:"An Owner has set that. Otherwise it is the org's default profile."`
	Warnings   []Warning `json:"warnings,omitempty" doc:"A member that does not exist, and the org's resources that a member's own hide."`
}
