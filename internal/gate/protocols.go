package gate

import (
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// handler is the code that speaks one type of connector. The facts about the type are in its [connector.Protocol].
type handler struct {
	// serve serves an admitted connection until it ends. It returns a problem only if the client has been sent nothing.
	serve func(*connection) *client.Problem
	// findUse is for a protocol over HTTP. It returns how a request uses a connector's secret, or nil if the request
	// does not ask for that secret. An error refuses the request.
	findUse func(*exchange, grant) (*secretUse, error)
	// configure adds the variables and files by which the protocol's usual clients find the connector. It is nil where
	// the connector's own two variables are enough.
	configure func(*setupBuilder, *clientSettings)
}

// handlers has one row for each row of the table in package connector, whose comment lists the steps for adding a
// protocol.
func handlers() map[client.ConnectorType]handler {
	return map[client.ConnectorType]handler{
		client.ConnectorHTTP:       {serve: serveRequests, findUse: findHTTPUse, configure: configureAWS},
		client.ConnectorModel:      {serve: serveRequests, findUse: findHTTPUse, configure: configureAWS},
		client.ConnectorGit:        {serve: serveRequests, findUse: findGitUse},
		client.ConnectorKubernetes: {serve: serveRequests, findUse: findKubernetesUse, configure: configureKubectl},
		client.ConnectorSSH:        {serve: serveSSH, configure: configureSSH},
		client.ConnectorPostgres:   {serve: servePostgres, configure: configurePostgres},
		client.ConnectorMySQL:      {serve: serveMySQL, configure: configureMySQL},
	}
}

// grant is a connector that a session has, with both rows of its type. Only [Gate.withProtocols] makes one, so the rest
// of the gate never meets a type that it cannot speak.
type grant struct {
	connector.Grant
	protocol connector.Protocol
	handler  handler
}

// withProtocols looks up the type of each connector. If one lacks a row, it refuses them all: to leave that connector
// out would serve its endpoint as one without a connector, or with a wider scope's.
func (g *Gate) withProtocols(offered []connector.Grant) ([]grant, error) {
	grants := make([]grant, len(offered))
	for i, c := range offered {
		protocol, err := connector.ProtocolOf(c.Type)
		h, found := g.handlers[c.Type]
		if err != nil || !found {
			return nil, fault.New(client.CodeProtocolNotAllowed,
				"the connector %s has the type %.80q, which this broker's gate does not speak", c.Name, c.Type)
		}
		grants[i] = grant{c, protocol, h}
	}
	return grants, nil
}

// sharesConnectionWith reports whether one connection can serve both connectors, which are at the same endpoint.
func (g grant) sharesConnectionWith(other grant) bool {
	if g.protocol.OverHTTP && other.protocol.OverHTTP {
		return g.Target.Scheme == other.Target.Scheme
	}
	return g.Type == other.Type
}

// sameDestination reports whether two grants send a secret to the same place in the same way.
func (g grant) sameDestination(other grant) bool {
	return connector.Binding(g.Connector) == connector.Binding(other.Connector)
}
