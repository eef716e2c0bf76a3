package policies

import "context"

// Session describes the session that a connection, a command or a file call comes from.
type Session struct {
	RunMode string `json:"runMode" enum:"sandbox,paired,device"`
	Side    string `json:"side" enum:"exec,agent" doc:"In sandbox mode, exec."`
	Profile string `json:"profile"`
	Actor   string `json:"actor" doc:"Of the latest turn."`
	Trigger string `json:"trigger" enum:"message,webhook,event,schedule" doc:"Of the latest turn."`
}

// Connector is a connector, without its secret.
type Connector struct {
	Name      string   `json:"name"`
	Type      string   `json:"type" enum:"http,model,git,ssh,postgres,mysql,kubernetes"`
	Scope     string   `json:"scope" doc:"Who owns it."`
	GrantedAt string   `json:"grantedAt"`
	Host      string   `json:"host"`
	Port      int      `json:"port"`
	Path      string   `json:"path" doc:"Its URL's, with no slash at either end."`
	Methods   []string `json:"methods,omitempty" nullable:"false"`
	Paths     []string `json:"paths,omitempty" nullable:"false"`
	ReadOnly  bool     `json:"readOnly,omitempty" doc:"For a database: it takes only statements that read."`
}

// Destination is where a connection goes.
type Destination struct {
	Host        string    `json:"host" doc:"A name in lower case, or an address."`
	Port        int       `json:"port"`
	Addresses   []Address `json:"addresses" nullable:"false" doc:"What would be dialled. Empty while policy is asked whether a name may be looked up."`
	LeftToProxy bool      `json:"leftToProxy" doc:"The name has no address here, and the upstream proxy would resolve it."`
}

// Address is an IP address.
type Address struct {
	IP   string `json:"ip"`
	Kind string `json:"kind" enum:"public,private,loopback,link-local,cgnat,metadata,host,reserved" doc:"host is the broker's machine."`
}

// HTTPRequest is a request that the gate can read.
type HTTPRequest struct {
	Method string `json:"method" doc:"UPGRADE for a switch of protocol, as to a WebSocket."`
	Path   string `json:"path" doc:"Decoded, with no query and no doubled slash."`
	Size   int64  `json:"size" doc:"The bytes of its body, or -1 if it does not say beforehand."`
}

// EgressInput is the input of remit.egress.
type EgressInput struct {
	Time        string       `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Scope       Scope        `json:"scope"`
	Session     Session      `json:"session"`
	Egress      Egress       `json:"egress"`
	Routes      []Route      `json:"routes" nullable:"false"`
	Destination Destination  `json:"destination"`
	Connectors  []Connector  `json:"connectors" nullable:"false" doc:"The session's that serve this destination."`
	HTTP        *HTTPRequest `json:"http,omitempty" doc:"For each request on a connection that is inspected or leads to a connector."`
	Using       []string     `json:"using,omitempty" nullable:"false" doc:"The connectors whose secret that request asks for."`

	AskAboutHosts bool       `json:"askAboutHosts,omitempty" doc:"A person is at hand to say whether a host that is not listed may be reached."`
	Approved      []Question `json:"approved,omitempty" nullable:"false" doc:"The questions that a person has answered with yes."`
}

// Question is an entry of ask.
type Question struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// EgressDecision is the decision of remit.egress.
type EgressDecision struct {
	Decision
	// Inspect makes the gate terminate TLS, and ask policy again about each request.
	Inspect bool `json:"inspect,omitempty"`
	// Ask holds the reasons why a person must decide. It has no effect if Deny has an entry.
	Ask []Denial `json:"ask,omitempty"`
}

func (d *EgressDecision) settle(err error) {
	ruling := Ruling{Decision: d.Decision, Ask: d.Ask}
	ruling.settle(err)
	d.Decision = ruling.Decision
}

// ConnectorPhase says why remit.connector is asked.
type ConnectorPhase string

// The phases.
const (
	// PhaseGrant asks whether a session gets a connector.
	PhaseGrant ConnectorPhase = "grant"
	// PhaseUse asks whether the gate adds the secret for one use.
	PhaseUse ConnectorPhase = "use"
)

// ConnectorInput is the input of remit.connector.
type ConnectorInput struct {
	Time      string         `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Phase     ConnectorPhase `json:"phase" enum:"grant,use"`
	Scope     Scope          `json:"scope"`
	Session   Session        `json:"session"`
	Connector Connector      `json:"connector"`
	Ceiling   *Egress        `json:"ceiling,omitempty" doc:"At the grant of a member's own connector: the egress of the ceiling that the Owner has set."`
	Granted   bool           `json:"granted,omitempty" doc:"A person has approved just this use."`
	Use
}

// Use describes what a connector's secret is wanted for. The connector's type determines which fields are set.
type Use struct {
	HTTP       *HTTPRequest       `json:"http,omitempty"`
	Headers    []string           `json:"headers,omitempty" nullable:"false" doc:"Those that hold the placeholder, in lower case."`
	Git        *GitRequest        `json:"git,omitempty"`
	SSH        *SSHRequest        `json:"ssh,omitempty"`
	Database   *DatabaseLogin     `json:"database,omitempty"`
	Kubernetes *KubernetesRequest `json:"kubernetes,omitempty"`
}

// GitRequest is one step of a fetch or a push.
type GitRequest struct {
	Repository string   `json:"repository" doc:"In lower case, like acme/app."`
	Operation  string   `json:"operation" enum:"fetch,push"`
	Refs       []GitRef `json:"refs" nullable:"false" doc:"What a push changes. Empty in its first step, and in a fetch."`
	LFS        bool     `json:"lfs,omitempty" doc:"It is a request of Git LFS, and has no refs."`
}

// GitRef is a change to a ref.
type GitRef struct {
	Name        string `json:"name" doc:"Such as refs/heads/main."`
	Action      string `json:"action" enum:"create,update,delete"`
	Old         string `json:"old"`
	New         string `json:"new"`
	FastForward bool   `json:"fastForward,omitempty" doc:"For an update: the push's own commits prove that new descends from old."`
}

// SSHRequest is a command, a shell or a subsystem to run on an SSH server.
type SSHRequest struct {
	User    string `json:"user"`
	Kind    string `json:"kind" enum:"exec,shell,subsystem"`
	Command string `json:"command" doc:"The command, or the subsystem's name. Empty for a shell."`
}

// DatabaseLogin is a login to a database server.
type DatabaseLogin struct {
	User string `json:"user"`
	Name string `json:"name" doc:"The database."`
}

// KubernetesRequest is a request to an API server. A field is empty if the request has no such part.
type KubernetesRequest struct {
	Verb        string `json:"verb" doc:"As in RBAC. It is create for exec, attach, portforward and proxy, whatever the method."`
	Group       string `json:"group"`
	Resource    string `json:"resource" doc:"Empty for discovery, /version and the like."`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace" doc:"Empty across all namespaces, too."`
	Name        string `json:"name"`
}

// Egress decides whether a connection, or one request on a connection, may go out.
func (e *Engine) Egress(ctx context.Context, input EgressInput) (EgressDecision, Evaluation) {
	decision, how, err := decide[EgressDecision](ctx, e, egressPackage, input)
	decision.settle(err)
	return decision, how
}

// Connector decides whether a session gets a connector, or whether one use of the connector is allowed.
func (e *Engine) Connector(ctx context.Context, input ConnectorInput) (Ruling, Evaluation) {
	return rule(ctx, e, connectorPackage, input)
}
