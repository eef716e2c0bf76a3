package policies

// The types here are the inputs of the policies. rego/schemas is generated from them. Sizes are in
// bytes and times in seconds; lists are never null.

// Principal is the caller that makes a request.
type Principal struct {
	Kind   string `json:"kind" enum:"administrator,platform,member,agent,visitor" doc:"A visitor has a link and has not signed in, and asks only for link.visit."`
	Org    string `json:"org" doc:"Empty for the service administrator."`
	Member string `json:"member" doc:"Empty unless kind is member."`
	Role   string `json:"role" doc:"owner, admin or member; empty unless kind is member."`
}

// Scope is where a chat lives, or what an action concerns.
type Scope struct {
	Name      string `json:"name" doc:"Such as acme/eng/deploys."`
	Kind      string `json:"kind" enum:"service,org,workspace,channel,direct,members" doc:"service is the whole broker, and members is ORG/@*."`
	Org       string `json:"org"`
	Workspace string `json:"workspace"`
	Channel   string `json:"channel"`
	Member    string `json:"member" doc:"Whose direct chat it is."`
}

// Profile is a profile with every default filled in.
type Profile struct {
	Name       string            `json:"name"`
	Scope      string            `json:"scope" doc:"Who owns it."`
	RunMode    string            `json:"runMode" enum:"sandbox,paired,device"`
	Device     string            `json:"device" doc:"Empty unless the run mode is device."`
	Image      string            `json:"image"`
	AgentImage string            `json:"agentImage"`
	OCIRuntime string            `json:"ociRuntime"`
	Root       bool              `json:"root"`
	Egress     Egress            `json:"egress"`
	Routes     []Route           `json:"routes" nullable:"false"`
	Mounts     []Mount           `json:"mounts" nullable:"false"`
	Limits     Limits            `json:"limits"`
	Timeouts   Timeouts          `json:"timeouts"`
	Persistent bool              `json:"persistent"`
	Retention  Retention         `json:"retention"`
	Template   string            `json:"template"`
	OnStart    []string          `json:"onStart" nullable:"false"`
	Setup      []string          `json:"setup" nullable:"false"`
	Env        map[string]string `json:"env"`

	Irreversible string `json:"irreversible,omitempty" enum:"flag,ask,deny"`
}

// Retention says how long a session's files outlive its sandbox. A profile has these among its time-outs. They are apart
// here, so that a rule about how long a sandbox may run need not leave them out.
type Retention struct {
	Paused    float64 `json:"paused" doc:"Seconds."`
	KeepFiles float64 `json:"keepFiles" doc:"Seconds."`
}

// Egress is a sandbox's reach into the public network.
type Egress struct {
	Level string       `json:"level" enum:"none,allowlist,public,unrestricted" doc:"A device's is unrestricted."`
	Hosts []string     `json:"hosts" nullable:"false"`
	Rules []EgressRule `json:"rules" nullable:"false"`
}

// EgressRule allows some of the traffic to a host. A list that is left out allows any value.
type EgressRule struct {
	Host    string   `json:"host"`
	Ports   []int    `json:"ports,omitempty" nullable:"false"`
	Methods []string `json:"methods,omitempty" nullable:"false"`
	Paths   []string `json:"paths,omitempty" nullable:"false"`
}

// Route allows a sandbox to reach private addresses.
type Route struct {
	CIDR    string   `json:"cidr,omitempty"`
	Host    string   `json:"host,omitempty"`
	Address string   `json:"address,omitempty"`
	Ports   []int    `json:"ports,omitempty" nullable:"false"`
	Methods []string `json:"methods,omitempty" nullable:"false"`
	Paths   []string `json:"paths,omitempty" nullable:"false"`
}

// Mount makes a path of the broker's host visible in a sandbox.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"readOnly"`
}

// Limits bound a sandbox.
type Limits struct {
	CPUs                 float64 `json:"cpus"`
	Memory               int64   `json:"memory" doc:"Bytes."`
	Pids                 int64   `json:"pids"`
	Disk                 int64   `json:"disk" doc:"Bytes."`
	Output               int64   `json:"output" doc:"Bytes kept of each stream."`
	SessionOutput        int64   `json:"sessionOutput" doc:"Bytes kept of a session's ended execs."`
	Connections          int64   `json:"connections"`
	ConnectionsPerMinute int64   `json:"connectionsPerMinute"`
	GateAudit            int64   `json:"gateAudit" doc:"Bytes."`
	Upload               int64   `json:"upload,omitempty" doc:"Bytes. Missing if there is no limit."`
}

// Timeouts bound a session's life.
type Timeouts struct {
	Idle     float64 `json:"idle" doc:"Seconds."`
	MaxLife  float64 `json:"maxLife" doc:"Seconds."`
	TurnIdle float64 `json:"turnIdle" doc:"Seconds."`
}

// Action is something that a caller can do.
type Action string

// The actions.
const (
	StatusRead        Action = "status.read"
	MetricsRead       Action = "metrics.read"
	ConsoleSignIn     Action = "console.signIn"
	PolicyReload      Action = "policy.reload"
	PolicyExplain     Action = "policy.explain"
	ResourceRead      Action = "resource.read"
	ResourceWrite     Action = "resource.write"
	ResourceDelete    Action = "resource.delete"
	TokenCreate       Action = "token.create"
	TokenList         Action = "token.list"
	TokenRevoke       Action = "token.revoke"
	DeviceInvite      Action = "device.invite"
	DeviceReassociate Action = "device.reassociate"
	DeviceEnable      Action = "device.enable"
	DeviceDisable     Action = "device.disable"
	DeviceRevoke      Action = "device.revoke"
	SessionOpen       Action = "session.open"
	SessionRead       Action = "session.read"
	SessionSetTimeout Action = "session.setTimeout"
	SessionPause      Action = "session.pause"
	SessionResume     Action = "session.resume"
	SessionFork       Action = "session.fork"
	SessionNarrow     Action = "session.narrow"
	SessionEnd        Action = "session.end"
	TemplateSave      Action = "template.save"
	TemplateRead      Action = "template.read"
	TemplateDelete    Action = "template.delete"
	SetupRead         Action = "setup.read"
	SetupRun          Action = "setup.run"
	LinkCreate        Action = "link.create"
	LinkRead          Action = "link.read"
	LinkRevoke        Action = "link.revoke"
	LinkVisit         Action = "link.visit"
	TurnBegin         Action = "turn.begin"
	TurnRead          Action = "turn.read"
	TurnEnd           Action = "turn.end"
	ExecStart         Action = "exec.start"
	ExecRead          Action = "exec.read"
	ExecWrite         Action = "exec.write"
	FileRead          Action = "file.read"
	FileWrite         Action = "file.write"
	PortConnect       Action = "port.connect"
	CommandCheck      Action = "command.check"
	ApprovalRead      Action = "approval.read"
	ApprovalApprove   Action = "approval.approve"
	ApprovalDeny      Action = "approval.deny"
	ReviewersTest     Action = "reviewers.test"
	AuditRead         Action = "audit.read"
)

// AccessInput is the input of remit.access.
type AccessInput struct {
	Time      string    `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Principal Principal `json:"principal"`
	Action    Action    `json:"action" enum:"status.read,metrics.read,console.signIn,policy.reload,policy.explain,resource.read,resource.write,resource.delete,token.create,token.list,token.revoke,device.invite,device.reassociate,device.enable,device.disable,device.revoke,session.open,session.read,session.setTimeout,session.pause,session.resume,session.fork,session.narrow,session.end,template.save,template.read,template.delete,setup.read,setup.run,link.create,link.read,link.revoke,link.visit,turn.begin,turn.read,turn.end,exec.start,exec.read,exec.write,file.read,file.write,port.connect,command.check,approval.read,approval.approve,approval.deny,reviewers.test,audit.read"`
	Scope     Scope     `json:"scope"`
	Side      string    `json:"side,omitempty" enum:"exec,agent" doc:"For exec, file and port actions."`
	Device    string    `json:"device,omitempty" doc:"For exec and file actions that name a device to operate."`
	Resource  *Resource `json:"resource,omitempty" doc:"For resource and device actions."`
	Approval  *Approval `json:"approval,omitempty" doc:"For approval.approve and approval.deny."`
	Port      *Port     `json:"port,omitempty" doc:"For port.connect."`
	Template  *Template `json:"template,omitempty" doc:"For template.save and template.delete."`
	Link      *Link     `json:"link,omitempty" doc:"For link.create, link.revoke and link.visit."`
}

// Link is a URL to a session's port, or else to its file.
type Link struct {
	Port      int       `json:"port,omitempty"`
	Path      string    `json:"path,omitempty" doc:"As its maker gave it."`
	AnyPort   bool      `json:"anyPort,omitempty" doc:"It is for E2B's getHost, and leads to any port. At a visit, port says which."`
	Upload    bool      `json:"upload,omitempty" doc:"It is a signed URL of E2B's by which the file is written."`
	OnDevice  bool      `json:"onDevice" doc:"It leads to somebody's computer."`
	SignIn    bool      `json:"signIn" doc:"Its maker asked for visitors to be signed in."`
	Lasts     float64   `json:"lasts" doc:"Seconds, from its making."`
	CreatedBy Principal `json:"createdBy"`
}

// Template is a template that is being saved or deleted.
type Template struct {
	Name string `json:"name"`
	From *From  `json:"from,omitempty" doc:"The session that it is being saved from."`
}

// From is where the files of a new session or a template come from.
type From struct {
	Kind         string  `json:"kind" enum:"session,template,environment"`
	Name         string  `json:"name" doc:"The session's id, the template's name, or the name of the profile whose setup made the environment."`
	Scope        Scope   `json:"scope"`
	Conversation string  `json:"conversation" doc:"Empty unless it is a session."`
	Profile      Profile `json:"profile" doc:"What the files were last written under."`
}

// Port is a TCP port on the loopback of a session's side.
type Port struct {
	Number   int  `json:"number"`
	OnDevice bool `json:"onDevice" doc:"There it may be of any program on the computer."`
}

// Approval describes the question that a person is about to answer.
type Approval struct {
	Kind        string `json:"kind" enum:"command,file,connector,egress,sql"`
	Code        string `json:"code" doc:"Of the rule that asked or refused."`
	Device      string `json:"device,omitempty"`
	DeviceOwner string `json:"deviceOwner,omitempty" doc:"The member whose own device that is."`
}

// Resource is the resource that an action concerns.
type Resource struct {
	Kind            string     `json:"kind" doc:"Empty in a listing of every kind."`
	Name            string     `json:"name"`
	Profile         *Profile   `json:"profile,omitempty" doc:"The profile being written, or the one that a scope being written chooses."`
	Previous        *Profile   `json:"previous,omitempty" doc:"The profile that it replaces."`
	Ceiling         *Profile   `json:"ceiling,omitempty" doc:"In a direct chat: the Owner's ceiling, or else the org's default profile."`
	Images          []string   `json:"images,omitempty" nullable:"false" doc:"The images that the org may use."`
	DefaultImage    string     `json:"defaultImage,omitempty"`
	Connector       *Connector `json:"connector,omitempty" doc:"The connector being written."`
	Granting        []string   `json:"granting,omitempty" nullable:"false" doc:"The org's connectors that a scope being written gains."`
	GrantingDevices []string   `json:"grantingDevices,omitempty" nullable:"false" doc:"The same for devices."`
	SameProfile     bool       `json:"sameProfile,omitempty" doc:"A scope being written keeps its choice of profile."`
}

// Phase says why placement is asked.
type Phase string

// The phases.
const (
	// PhaseOpen is for a new session, and for one that wakes.
	PhaseOpen Phase = "open"
	// PhaseTurn is for a turn in a session that is open already.
	PhaseTurn Phase = "turn"
	// PhaseRecheck is for a session that is already open. It is asked after the policy or a device changes, before a
	// file is written, while the session waits for a device, and for each use of a capability.
	PhaseRecheck Phase = "recheck"
	// PhaseChoose asks only whether a profile that the scope owns may choose a device.
	PhaseChoose Phase = "choose"
)

// PlacementInput is the input of remit.placement.
type PlacementInput struct {
	Time          string    `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Phase         Phase     `json:"phase" enum:"open,turn,recheck,choose"`
	Principal     Principal `json:"principal"`
	Scope         Scope     `json:"scope"`
	Actor         string    `json:"actor" doc:"Who sent the message, as the platform names them."`
	Trigger       string    `json:"trigger" enum:"message,webhook,event,schedule"`
	Profile       Profile   `json:"profile" doc:"What the session runs with, or would."`
	Configured    Profile   `json:"configured" doc:"The same, before the request narrowed it."`
	InForce       string    `json:"inForce,omitempty" doc:"At open, if the request names another profile: the name of the one in force."`
	Ceiling       *Profile  `json:"ceiling,omitempty" doc:"If a member chose the profile: the Owner's ceiling, or at open the org's default profile."`
	Org           Org       `json:"org"`
	Settings      Settings  `json:"settings"`
	Runtime       Runtime   `json:"runtime"`
	Device        *Device   `json:"device,omitempty" doc:"The one that the session runs on, or with a capability the one to operate."`
	Capability    string    `json:"capability,omitempty" enum:"connectors.use,mcp.use,artifacts.publish,devices.list,devices.read,devices.terminal,devices.files,devices.screenshot,devices.desktop" doc:"What the session asks to use."`
	Skills        []Skill   `json:"skills,omitempty" nullable:"false" doc:"When its capabilities are reported."`
	From          *From     `json:"from,omitempty" doc:"At open, if the session is not to start empty."`
	Waking        bool      `json:"waking,omitempty" doc:"At open, if the session has been paused, and is placed anew."`
	TemplateImage bool      `json:"templateImage,omitempty" doc:"At open, if the image is that of a template which E2B's SDK builds or has built."`
	IsSetup       bool      `json:"isSetup,omitempty" doc:"The session runs its profile's setup, and nothing else."`
}

// Org is what the service administrator has set for an org.
type Org struct {
	Images []string `json:"images" nullable:"false"`
}

// Settings are the switches for the whole broker.
type Settings struct {
	RunModes bool `json:"runModes"`
}

// Runtime describes the runtime that runs the broker's sandboxes.
type Runtime struct {
	Name       string   `json:"name"`
	Unenforced []string `json:"unenforced" nullable:"false" doc:"The limits that it cannot enforce here: cpus, memory, pids, disk. On a device, all four."`
}
