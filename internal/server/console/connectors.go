package console

import (
	"cmp"

	"github.com/remit-exec/remit/client"
)

func (c *Console) connectors(v *visit) error { return c.list(v, client.KindConnector) }

func bindConnector(v *visit) (*form, *client.Connector, error) {
	f, n, err := openForm(v, client.KindConnector, func(r *client.Resources) []client.Connector { return r.Connectors },
		func(n *client.Connector) *client.Ref { return &n.Ref })
	if err != nil {
		return nil, nil, err
	}
	text(f, "type", &n.Type)
	text(f, "url", &n.URL)
	text(f, "placeholder", &n.Env.Placeholder)
	text(f, "urlVariable", &n.Env.URL)
	text(f, "query", &n.Query)
	text(f, "formField", &n.FormField)
	text(f, "pathPrefix", &n.PathPrefix)
	words(f, "methods", &n.Methods)
	lines(f, "paths", &n.Paths)
	checkbox(f, "readOnly", &n.ReadOnly)
	text(f, "ca", &n.CA)
	text(f, "hostKey", &n.HostKey)
	yaml(f, "oauth", &n.OAuth)
	yaml(f, "githubApp", &n.GitHubApp)
	yaml(f, "aws", &n.AWS)
	checkbox(f, "clientCertificate", &n.ClientCertificate)
	if v.IsAdministrator() {
		text(f, "secretFile", &n.Secret.File)
		text(f, "secretEnv", &n.Secret.Env)
	}
	f.fields = append(f.fields, "secret") // it is not bound, so that it is never sent back
	return f, n, nil
}

func (*Console) connectorForm(v *visit) error {
	f, _, err := bindConnector(v)
	if err != nil {
		return err
	}
	return show(v, "connector-form", f.title(), f)
}

func (*Console) saveConnector(v *visit) (outcome, error) {
	f, n, err := bindConnector(v)
	if err != nil {
		return outcome{}, err
	}
	secret := v.field("secret")
	isOnHost := n.Secret.File != "" || n.Secret.Env != ""
	switch {
	case secret != "":
		n.Secret = client.Secret{Value: secret}
	case f.New && !isOnHost:
		f.refuse("secret", "Nothing was saved.", "type the secret")
	case !f.New && v.field("secretDropped") != "" && v.field("keepSecret") == "":
		f.refuse("secret", "Type it again, or tick the box to keep the old one.", "the new secret was not kept when the form failed")
	}
	result, err := save(f, n, link("connectors"))
	switch {
	case err != nil:
		return outcome{}, err
	case secret != "":
		result.Message += " Its new secret is in use."
	case isOnHost:
		result.Message += " Its secret is read from " + cmp.Or(n.Secret.File, "the variable "+n.Secret.Env) + "."
	default:
		result.Message += " Its secret has not changed."
	}
	return result, nil
}
