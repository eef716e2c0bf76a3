package replica

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
)

// Lone is a cluster of one. Its broker has the lock on the data folder, and so holds every lease for as long as it
// runs, with no need to store one.
type Lone struct{}

var errNoPeers = errors.New("this broker has no other replica")

// Leads implements [Cluster].
func (Lone) Leads() bool { return true }

// Lapsed implements [Cluster].
func (Lone) Lapsed() bool { return false }

// Forward implements [Cluster].
func (Lone) Forward(door http.Handler, _ Forwarding) http.Handler { return door }

// RouteConversation implements [Router].
func (Lone) RouteConversation(context.Context, scope.Scope, string, Remote) (bool, error) {
	return true, nil
}

// Route implements [Router].
func (Lone) Route(context.Context, string, Remote) (bool, error) { return true, nil }

func (Lone) handle(string, func(context.Context, io.Reader) (json.RawMessage, error)) {}

func (Lone) call(context.Context, string, string, []byte) (json.RawMessage, error) {
	return nil, errNoPeers
}

func (Lone) others(context.Context) ([]string, error) { return nil, nil }

// ClaimDevice implements [DeviceLeases].
func (Lone) ClaimDevice(context.Context, string, string, func(int64)) error { return nil }

// ReportDevice implements [DeviceLeases].
func (Lone) ReportDevice(context.Context, string, int64, string, bool) error { return nil }

// DeviceLease implements [DeviceLeases].
func (Lone) DeviceLease(context.Context, string) (store.DeviceLease, bool, error) {
	return store.DeviceLease{}, true, nil
}

// AllDeviceLeases implements [DeviceLeases].
func (Lone) AllDeviceLeases(context.Context, string) ([]store.DeviceLease, error) { return nil, nil }

// Stream implements [DeviceLeases].
func (Lone) Stream(context.Context, store.Holder, string) (net.Conn, error) { return nil, errNoPeers }

// OthersSlots implements [DeviceLeases].
func (Lone) OthersSlots(context.Context, string) (int, error) { return 0, nil }

// ShareSlots implements [DeviceLeases].
func (Lone) ShareSlots(context.Context, string, func() int) error { return nil }

// TakeSlot implements [DeviceLeases].
func (Lone) TakeSlot(context.Context, string, int, func() int) (bool, error) { return true, nil }
