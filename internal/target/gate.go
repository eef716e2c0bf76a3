package target

import (
	"context"
	"io"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/policies"
)

// Gate is a session's way out, as its targets use it.
type Gate interface {
	// Serve serves one connection to the outside.
	Serve(ctx context.Context, side client.Side, to devicelink.Destination, conn io.ReadWriteCloser)
	// Setup returns what a side's programs need in order to use the session's connectors.
	Setup(ctx context.Context, side client.Side, traits devicelink.Traits) (*devicelink.Setup, error)
	// Variables returns the variables that hold placeholders, and by name those that hold the connectors' URLs.
	Variables(ctx context.Context, side client.Side) ([]policies.Placeholder, map[string]string, error)
	// Report starts to gather what goes wrong with a side's connections.
	Report(side client.Side) Report
}

// Report gathers what goes wrong at the gate, until it is closed.
type Report interface {
	Connections() client.Connections
	Close()
}
