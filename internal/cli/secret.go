package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/domain/scope"
)

var secretVariable = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]{0,62}$`)

// secretConnectors makes a connector of each of this process's variables that --secret names. The values of secrets are
// hosts, or URLs.
func secretConnectors(secrets map[string]string) (connectors []client.Connector, _ error) {
	for _, variable := range slices.Sorted(maps.Keys(secrets)) {
		where := secrets[variable]
		// The text is not repeated, since the shell may have put the secret itself there.
		if !secretVariable.MatchString(variable) || where == "" {
			return nil, errors.New("write --secret VARIABLE=HOST, as in ANTHROPIC_API_KEY=api.anthropic.com, with no $")
		}
		value := strings.TrimSpace(os.Getenv(variable))
		if value == "" {
			return nil, fmt.Errorf("the secret %.24s is not set here; export that variable first", variable)
		}
		if !strings.Contains(where, "://") {
			if host, _, _ := strings.Cut(where, ":"); where == value || (!strings.Contains(host, ".") && host != "localhost") {
				return nil, fmt.Errorf("--secret %s takes the host that the secret is for, such as api.anthropic.com, and not its value", variable)
			}
			where = "https://" + where
		}
		connectors = append(connectors, client.Connector{
			Ref:    client.Ref{Kind: client.KindConnector, Name: strings.Trim(strings.ToLower(strings.ReplaceAll(variable, "_", "-")), "-")},
			Type:   client.ConnectorHTTP,
			URL:    where,
			Env:    client.ConnectorEnv{Placeholder: variable},
			Secret: client.Secret{Value: value},
		})
	}
	return connectors, nil
}

// grantSecrets gives a scope of an in-process broker some connectors. The person has named their hosts, so an address on
// this computer or on its own network is opened to them.
func grantSecrets(ctx context.Context, c *client.Client, in string, connectors []client.Connector) error {
	if len(connectors) == 0 {
		return nil
	}
	orgName := scope.Scope(in).Org()
	stored, err := c.Resources(ctx, client.Ref{})
	if err != nil {
		return err
	}
	org := client.Org{Ref: client.Ref{Kind: client.KindOrg, Name: orgName}}
	if i := slices.IndexFunc(stored.Orgs, func(o client.Org) bool { return o.Name == orgName }); i >= 0 {
		org = stored.Orgs[i]
	}
	granting := client.Scope{Ref: client.Ref{Kind: client.KindScope, Name: in}}
	if i := slices.IndexFunc(stored.Scopes, func(s client.Scope) bool { return s.Name == in }); i >= 0 {
		granting = stored.Scopes[i]
	}
	var resources bytes.Buffer
	documents := json.NewEncoder(&resources)
	for _, connector := range connectors {
		connector.Scope = orgName
		granting.Connectors = append(granting.Connectors, connector.Name)
		org.PrivateRanges = append(org.PrivateRanges, privateRangesOf(connector.URL)...)
		_ = documents.Encode(connector)
		resources.WriteString("---\n")
	}
	_ = documents.Encode(org)
	resources.WriteString("---\n")
	_ = documents.Encode(granting)
	_, err = applyAndWarn(ctx, c, &resources, client.ApplyOptions{Source: "--secret"})
	return err
}

// privateRangesOf returns the range that holds just a URL's host, if that is a private address or this computer.
func privateRangesOf(address string) []string {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil // the catalog says what is wrong
	}
	ip, isLoopback := hostport.Loopback(parsed.Hostname())
	if !isLoopback {
		ip, _ = netip.ParseAddr(parsed.Hostname())
	}
	if !isLoopback && !ip.IsPrivate() {
		return nil
	}
	return []string{netip.PrefixFrom(ip, ip.BitLen()).String()}
}
