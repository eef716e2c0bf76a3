package catalog

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
)

// storedConnector is a connector as it is kept. Sealed never leaves this package.
type storedConnector struct {
	client.Connector
	Sealed []byte `json:"sealed,omitempty"`
}

func connectorRef(owner scope.Scope, name string) client.Ref {
	return client.Ref{Kind: client.KindConnector, Scope: string(owner), Name: name}
}

// shown returns a resource's body without its secret.
func shown(row store.Resource) string {
	if row.Kind != client.KindConnector {
		return row.Body
	}
	c, err := decode[client.Connector](row)
	if err != nil {
		return "null"
	}
	return encode(row.Ref, c).Body
}

var (
	variableName  = regexp.MustCompile(`^([A-Za-z_]\w*)?$`)
	takenVariable = regexp.MustCompile(`^(PATH|HOME|SHELL|REMIT_SESSION|REMIT_SIDE)$`)
	pathPrefix    = regexp.MustCompile(`^(/[\w.~/-]{0,200})?$`)
	parameterName = regexp.MustCompile(`^[\w.~-]*$`)
)

// connector checks a connector against the row of its type in the table of protocols.
func (c checker) connector(n *client.Connector) client.Ref {
	protocol, err := connector.ProtocolOf(n.Type)
	if err != nil {
		c.require("type", false, "say which it is: %s", typesWhere("or", func(connector.Protocol) bool { return true }))
		return c.ref(n.Ref)
	}
	_, err = connector.Parse(*n)
	c.note("url", err)
	c.connectorVariable("env.placeholder", n.Env.Placeholder)
	c.connectorVariable("env.url", n.Env.URL)
	c.require("env", n.Env.URL == "" || n.Env.URL != n.Env.Placeholder, "the two variables need different names")
	c.connectorRequests(n, protocol)
	c.connectorServerProof(n, protocol)
	c.connectorLogin(n, protocol)
	c.require("readOnly", !n.ReadOnly || protocol.SpeaksSQL, "it is for the types %s",
		typesWhere("and", func(p connector.Protocol) bool { return p.SpeaksSQL }))
	c.require("secret", n.Secret.File == "" || n.Secret.Value == "", "give a file or a value, not both")
	c.require("secret", n.Secret.Env == "" || n.Secret.File+n.Secret.Value == "", "give a variable, or else a file or a value")
	c.require("secret.env", variableName.MatchString(n.Secret.Env), "give the variable's name, with no $, and not its value")
	if n.Secret.Value != "" {
		c.note("secret.value", connector.CheckSecret(*n, n.Secret.Value))
	}
	return c.ref(n.Ref)
}

func (c checker) connectorVariable(field, name string) {
	c.require(field, len(name) <= 128 && variableName.MatchString(name) && !takenVariable.MatchString(name),
		"%.80q cannot be the name of its variable", name)
}

// connectorRequests checks the fields that say which requests get the secret, and where in them it goes.
func (c checker) connectorRequests(n *client.Connector, protocol connector.Protocol) {
	if !protocol.RequestFields {
		types := typesWhere("and", func(p connector.Protocol) bool { return p.RequestFields })
		c.require("query", n.Query == "", "it is for the types %s", types)
		c.require("type", n.FormField+n.PathPrefix == "", "formField and pathPrefix are for the types %s", types)
		c.require("type", len(n.Methods)+len(n.Paths) == 0, "methods and paths are for the types %s", types)
	}
	c.note("methods", checkRequests(n.Methods, nil))
	c.note("paths", checkRequests(nil, n.Paths))
	c.require("query", len(n.Query) <= 128 && parameterName.MatchString(n.Query),
		"give the name of a parameter, such as api_key")
	c.require("formField", len(n.FormField) <= 128 && parameterName.MatchString(n.FormField),
		"give the name of a field, such as api_key")
	c.require("pathPrefix", pathPrefix.MatchString(n.PathPrefix), "give all that comes before the secret, such as /bot")
}

// connectorLogin checks the fields that say what the secret is, if it is no token.
func (c checker) connectorLogin(n *client.Connector, protocol connector.Protocol) {
	for i, login := range connector.LoginsOf(*n) {
		c.require(string(login), i == 0, "a connector has one of oauth, githubApp, aws and clientCertificate")
		c.require(string(login), slices.Contains(protocol.Logins, login), "it is for the types %s",
			typesWhere("and", func(p connector.Protocol) bool { return slices.Contains(p.Logins, login) }))
		if login == connector.OAuth || login == connector.GitHubApp {
			_, err := connector.TokenEndpoint(*n)
			c.note(string(login), err)
		} else {
			c.require(string(login), n.Query+n.FormField+n.PathPrefix == "", "it goes with no query, formField or pathPrefix")
		}
	}
	c.require("oauth.clientId", n.OAuth == nil || n.OAuth.ClientID != "", "give the client's id")
	c.require("githubApp", n.GitHubApp == nil || (n.GitHubApp.AppID > 0 && n.GitHubApp.InstallationID > 0),
		"give appId and installationId")
	c.require("aws", n.AWS == nil || (n.AWS.AccessKeyID != "" && parameterName.MatchString(n.AWS.AccessKeyID+n.AWS.Region)),
		"give accessKeyId, and perhaps a region such as eu-west-1")
	c.require("clientCertificate", !n.ClientCertificate || strings.HasPrefix(n.URL, "https:"), "it needs an https URL")
}

// connectorServerProof checks the fields by which the gate knows the real server.
func (c checker) connectorServerProof(n *client.Connector, protocol connector.Protocol) {
	if protocol.ServerProof == connector.ByHostKey {
		_, err := connector.HostKey(n.HostKey)
		c.note("hostKey", err)
		c.require("ca", n.CA == "", "the type %s takes a hostKey instead", n.Type)
		return
	}
	c.require("hostKey", n.HostKey == "", "it is for the type %s",
		typesWhere("or", func(p connector.Protocol) bool { return p.ServerProof == connector.ByHostKey }))
	c.require("ca", n.CA == "" || x509.NewCertPool().AppendCertsFromPEM([]byte(n.CA)),
		"give the certificate itself, in PEM, after `ca: |`")
	c.require("ca", !strings.Contains(n.CA, "PRIVATE KEY"),
		"it holds a private key, which belongs in secret if anywhere")
}

// typesWhere lists the matching types of connector for a message, as in "http, model and git".
func typesWhere(conjunction string, matches func(connector.Protocol) bool) string {
	var names []string
	for _, p := range connector.Protocols() {
		if matches(p) {
			names = append(names, string(p.Type))
		}
	}
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " " + conjunction + " " + names[last]
}

// settleSecret seals a connector's new secret, or carries over its old one. dir is where a relative
// file is. Whatever policy says, only the service administrator directs the secret of a file or a variable anywhere.
func (c *Catalog) settleSecret(p guard.Principal, r declared, dir string, before, after *view) error {
	next := get[storedConnector](after, r.Ref)
	old := get[storedConnector](before, r.Ref)
	if next == nil {
		return after.err
	}
	binding := connector.Binding(next.Connector)
	sameDestination := old != nil && connector.Binding(old.Connector) == binding
	onHost := isOnHost(next.Secret)
	switch secret := &next.Secret; {
	case secret.Value != "":
		next.Sealed = c.vault.Seal(secret.Value, binding)
		secret.Value = ""
	case sameDestination && (!onHost || (*secret == old.Secret && p.Kind != client.PrincipalAdministrator)):
		next.Secret = old.Secret
		next.Sealed = old.Sealed
	case !onHost && old != nil:
		r.doc.Complain("secret",
			"secret: it is bound to the type, url, query, ca and hostKey, and to its place and kind of login, so changing one "+
				"needs the secret again")
	case !onHost:
		r.doc.Complain("secret", "secret: give it as {value: ...}, {file: ...} or {env: ...}")
	case p.Kind != client.PrincipalAdministrator:
		return fault.New(client.CodeForbidden,
			"only the service administrator takes a secret from a file or a variable, or changes where that goes")
	case secret.Env != "":
		_, err := connector.ReadSecret(next.Connector)
		checker{doc: r.doc}.note("secret.env", err)
	default:
		if !filepath.IsAbs(secret.File) {
			secret.File, _ = filepath.Abs(filepath.Join(dir, secret.File))
		}
		_, err := connector.ReadSecret(next.Connector)
		checker{doc: r.doc}.note("secret.file", err)
	}
	after.changed[r.Ref] = new(encode(r.Ref, next))
	return nil
}

// isOnHost reports whether a secret is read from the broker's host at each use.
func isOnHost(secret client.Secret) bool { return secret.File != "" || secret.Env != "" }

// exposed describes a secret's file that lies in a mount, where a sandbox could read it or
// put a symlink in its place, or returns "". It looks at every org, as they share the host.
func exposed(v *view) string {
	stored, err := v.store.AllResources(v.ctx)
	v.err = cmp.Or(v.err, err)
	type ownedPath struct{ path, owner string }
	var files, mounts []ownedPath
	for _, path := range layout.HostPaths() {
		mounts = append(mounts, ownedPath{resolved(path), "the image host"})
	}
	mount := func(p client.Profile, who string) {
		for _, m := range p.Mounts {
			mounts = append(mounts, ownedPath{m.Source, who}, ownedPath{resolved(m.Source), who})
		}
	}
	live, err := v.store.HeldSessions(v.ctx)
	v.err = cmp.Or(v.err, err)
	for _, session := range live {
		mount(session.Placement.Profile, "the live session "+session.ID)
	}
	for _, row := range v.overlay(stored, func(store.Resource) bool { return true }) {
		if row.Kind == client.KindConnector {
			if n, err := decode[client.Connector](row); err == nil && n.Secret.File != "" {
				inRealFolder := filepath.Join(resolved(filepath.Dir(n.Secret.File)), filepath.Base(n.Secret.File))
				for _, path := range []string{n.Secret.File, inRealFolder, resolved(n.Secret.File)} {
					files = append(files, ownedPath{path, label(row.Ref)})
				}
			}
		} else if profile, err := decode[client.Profile](row); row.Kind == client.KindProfile && err == nil {
			mount(*profile, label(row.Ref))
		}
	}
	for _, file := range files {
		for _, mount := range mounts {
			if rel, err := filepath.Rel(mount.path, file.path); err == nil && filepath.IsLocal(rel) {
				return fmt.Sprintf("%s mounts %s, which holds %s, the secret of %s; keep that file outside every mount",
					mount.owner, mount.path, file.path, file.owner)
			}
		}
	}
	return ""
}

func resolved(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	return cmp.Or(target, path)
}

// grants returns the connectors that a scope has, narrowest first. A direct chat has its member's
// own, and those granted to that member or to all members.
func (c *Catalog) grants(v *view, s scope.Scope) []connector.Grant {
	var grants []connector.Grant
	add := func(ref client.Ref, at scope.Scope) {
		stored := get[storedConnector](v, ref)
		if stored == nil || slices.ContainsFunc(grants, func(g connector.Grant) bool { return g.Name == ref.Name }) {
			return
		}
		target, err := connector.Parse(stored.Connector)
		v.err = cmp.Or(v.err, err)
		grants = append(grants, connector.Grant{
			Connector: stored.Connector,
			Target:    target,
			GrantedAt: string(at),
			Open: func() (string, error) {
				if isOnHost(stored.Secret) {
					return connector.ReadSecret(stored.Connector)
				}
				return c.vault.Open(stored.Sealed, connector.Binding(stored.Connector))
			},
		})
	}
	if s.Kind() == scope.Direct {
		for _, own := range v.owned(s, client.KindConnector) {
			add(own, s)
		}
	}
	for _, at := range grantors(s) {
		for _, name := range v.granted(at, client.KindConnector) {
			add(connectorRef(scope.Scope(s.Org()), name), at)
		}
	}
	return grants
}

// Reach returns what a scope has now.
func (c *Catalog) Reach(ctx context.Context, s scope.Scope) (connector.Reach, error) {
	v, done := c.steadyView(ctx)
	defer done()
	reach := connector.Reach{Grants: c.grants(v, s)}
	if ceiling, set := v.ceiling(s.Org()); set && ceiling != nil {
		reach.Ceiling = ceiling
	}
	for _, text := range v.org(s.Org()).PrivateRanges {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			reach.PrivateRanges = append(reach.PrivateRanges, prefix)
		}
	}
	return reach, v.err
}
