// Package replica makes a broker a member of a [Cluster]: one of several on a shared store, or the only one.
//
// The store decides everything, so the replicas need no vote. Each renews one lease, and holds its sessions and its
// devices' links for as long as that lasts. When a lease runs out, another replica removes its owner from the store,
// which fences that replica's writes, and the others share out its sessions. A request about a live session goes to
// the session's holder. Any other request is served where it arrives.
//
// A broker on SQLite is a [Lone] cluster, which holds everything and has nobody to tell. The services are written
// against the cluster alone, and never ask which kind it is.
package replica

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"

	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
)

// Cluster is the brokers that share a store, as one of them sees it. It is a [*Node] or [Lone].
type Cluster interface {
	// Leads reports whether this broker does the chores that only one should do. For a moment two may.
	Leads() bool
	// Lapsed reports whether the others may by now have taken this broker for dead.
	Lapsed() bool
	// Forward returns a handler that serves each request with door, here or at the holder of its session.
	Forward(door http.Handler, how Forwarding) http.Handler

	Router
	DeviceLeases
}

// Peers carries each [Call] between the brokers of a cluster.
type Peers interface {
	handle(name string, serve func(ctx context.Context, request io.Reader) (json.RawMessage, error))
	call(ctx context.Context, address, name string, request []byte) (json.RawMessage, error)
	others(ctx context.Context) (addresses []string, _ error)
}

// Router finds the broker that holds a conversation's live session.
type Router interface {
	Peers
	// RouteConversation returns true if a request for the conversation is to be served here. Otherwise it has
	// called there with the holder's address, and returns that call's error.
	RouteConversation(ctx context.Context, in scope.Scope, name string, there Remote) (here bool, _ error)
	// Route is RouteConversation for a session's id, or for that of a disk, which is served at its site.
	Route(ctx context.Context, id string, there Remote) (here bool, _ error)
}

// Remote does something at another replica's address.
type Remote func(ctx context.Context, address string) error

// DeviceLeases is what the brokers share about devices: who holds each link, and how many slots each has taken.
type DeviceLeases interface {
	// ClaimDevice takes a device's lease from whoever has it. It passes the new token to claimed before any other
	// replica can hear of it.
	ClaimDevice(ctx context.Context, id, bootID string, claimed func(token int64)) error
	// ReportDevice records a runner's goodbye, and unless stillHeld gives up the lease. A stale token does nothing.
	ReportDevice(ctx context.Context, id string, token int64, goodbye string, stillHeld bool) error
	// DeviceLease returns a device's lease, and whether this broker holds it.
	DeviceLease(ctx context.Context, id string) (lease store.DeviceLease, mine bool, _ error)
	// AllDeviceLeases returns the lease of one device, or with "" those of all.
	AllDeviceLeases(ctx context.Context, only string) ([]store.DeviceLease, error)
	// Stream opens a byte stream to the holder of a lease, which is told opening: a plain path.
	Stream(ctx context.Context, to store.Holder, opening string) (net.Conn, error)

	// OthersSlots counts the slots on a device that the other brokers' sessions have.
	OthersSlots(ctx context.Context, id string) (int, error)
	// ShareSlots records how many slots this broker's sessions have. It asks own while no other write can happen,
	// so an older count never replaces a newer one.
	ShareSlots(ctx context.Context, id string, own func() int) error
	// TakeSlot is ShareSlots for a count that has grown. It does nothing if the others now have more than atMost.
	TakeSlot(ctx context.Context, id string, atMost int, own func() int) (taken bool, _ error)
}
