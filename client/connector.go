package client

// ConnectorType is the protocol in which the gate adds a connector's secret.
type ConnectorType string

// The types of connector.
const (
	ConnectorHTTP ConnectorType = "http"
	// ConnectorModel is like ConnectorHTTP, but is given only to the agent side.
	ConnectorModel      ConnectorType = "model"
	ConnectorGit        ConnectorType = "git"
	ConnectorSSH        ConnectorType = "ssh"
	ConnectorPostgres   ConnectorType = "postgres"
	ConnectorMySQL      ConnectorType = "mysql"
	ConnectorKubernetes ConnectorType = "kubernetes"
)

// Connector is an outside service with its secret, owned by an org or by a direct chat. A sandbox
// holds only a placeholder.
type Connector struct {
	Ref
	Type    ConnectorType `json:"type" enum:"http,model,git,ssh,postgres,mysql,kubernetes"`
	URL     string        `json:"url"`
	Env     ConnectorEnv  `json:"env,omitzero" required:"false"`
	Query   string        `json:"query,omitempty" doc:"A query parameter in which the placeholder is replaced, as it is in headers."`
	Methods []string      `json:"methods,omitempty" doc:"For http and model: the only requests that get the secret, as in an egress rule."`
	Paths   []string      `json:"paths,omitempty"`
	CA      string        `json:"ca,omitempty" doc:"Certificates in PEM, trusted for this service in place of the broker's own."`
	HostKey string        `json:"hostKey,omitempty" doc:"For ssh: the server's public key."`
	Secret  Secret        `json:"secret,omitzero" required:"false"`

	ReadOnly   bool   `json:"readOnly,omitempty" doc:"For postgres and mysql: only statements that are known to read pass."`
	FormField  string `json:"formField,omitempty" doc:"A field of a URL-encoded form in which the placeholder is replaced too."`
	PathPrefix string `json:"pathPrefix,omitempty" doc:"The start of a path, such as /bot, right after which the placeholder is replaced too."`

	// At most one of these is set. Each says what the secret is, if it is no token.
	OAuth             *OAuthClient `json:"oauth,omitempty" doc:"The secret is this client's, and requests get a token that the broker fetches."`
	GitHubApp         *GitHubApp   `json:"githubApp,omitempty" doc:"The secret is this app's private key, and requests get an installation's token."`
	AWS               *AWSKey      `json:"aws,omitempty" doc:"The secret is this key's, and the gate signs each request again."`
	ClientCertificate bool         `json:"clientCertificate,omitempty" doc:"The secret is a certificate with its key in PEM, which every request gets."`
}

// OAuthClient is a client of OAuth 2's client credentials grant.
type OAuthClient struct {
	TokenURL string   `json:"tokenUrl"`
	ClientID string   `json:"clientId"`
	Scopes   []string `json:"scopes,omitempty"`
	Audience string   `json:"audience,omitempty" doc:"For the providers that ask for one."`
}

// GitHubApp is one installation of an app.
type GitHubApp struct {
	AppID          int64    `json:"appId"`
	InstallationID int64    `json:"installationId"`
	APIURL         string   `json:"apiUrl,omitempty" doc:"By default https://api.github.com."`
	Repositories   []string `json:"repositories,omitempty" doc:"The names of the only ones that its tokens are for."`
}

// AWSKey is an access key of AWS, or of a service that takes the same signatures.
type AWSKey struct {
	AccessKeyID string `json:"accessKeyId"`
	Region      string `json:"region,omitempty" doc:"What commands get as AWS_REGION. By default us-east-1."`
	Service     string `json:"service,omitempty" doc:"The only one that is signed for. By default it is any but sts and iam."`
}

// ConnectorEnv names the variables that commands get. For a connector named tracker they default to
// TRACKER_TOKEN and TRACKER_URL.
type ConnectorEnv struct {
	Placeholder string `json:"placeholder,omitempty"`
	URL         string `json:"url,omitempty"`
}

// Secret holds a connector's secret, or names its file or variable. If all fields are empty, the broker keeps the stored secret.
type Secret struct {
	File  string `json:"file,omitempty" doc:"A file on the broker's host, read at each use. Only the service administrator sets it."`
	Env   string `json:"env,omitempty" doc:"A variable of the broker's process. Only the service administrator sets it."`
	Value string `json:"value,omitempty" writeOnly:"true" doc:"Stored encrypted, and never shown."`
}

// ConnectorGrant is a connector that a scope has.
type ConnectorGrant struct {
	Name      string        `json:"name"`
	Type      ConnectorType `json:"type"`
	URL       string        `json:"url"`
	GrantedAt string        `json:"grantedAt" doc:"The scope whose grant applies."`
}

// ConnectionError says why connections from a sandbox did not go through, or were cut.
type ConnectionError struct {
	Host       string `json:"host"`
	Port       int    `json:"port"`
	Code       Code   `json:"code"`
	Reason     string `json:"reason"`
	Hint       string `json:"hint,omitempty"`
	DecisionID string `json:"decisionId,omitempty" doc:"The audit record of the first of them."`
	Count      int    `json:"count"`
}

// Connections lists the connections that the gate refused, or that failed, while an exec ran in its sandbox. Each list
// holds the first 32 different entries.
type Connections struct {
	Refusals []ConnectionError `json:"refusals,omitempty" doc:"What Remit refused. Only too_many_connections passes by itself."`
	Outages  []ConnectionError `json:"outages,omitempty" doc:"What was allowed, and failed."`
}
