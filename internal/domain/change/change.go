// Package change names the changes after which a broker must decide again what it has allowed, and carries them to
// the one place that does so: the broker's reconciler.
//
// Whoever makes a change announces it to the other replicas in the transaction that stores it, and then publishes it
// on this broker's [Stream]. Each other replica reads the announcement and publishes it on its own stream. So a
// change has the same effect wherever it was made, and no service needs to know which others it concerns.
package change

import (
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Change is one of the types in this package.
type Change interface{ isChange() }

// These changes are announced to every replica.
type (
	// Access says that tokens, roles or links have changed.
	Access struct{}
	// Quotas says that an org's quotas may have changed.
	Quotas struct{ Org string }
	// Reach says that an org's connectors, their grants or its private ranges may have changed.
	Reach struct{ Org scope.Scope }
	// Devices says that an org's devices, their grants or the profiles that choose them may have changed.
	Devices struct{ Org scope.Scope }
	// ScopeRemoved says that an org, or a member with their direct chat, has been deleted.
	ScopeRemoved struct{ Scope scope.Scope }
	// Approvals says that a question has been asked or answered, or that a grant has been used.
	Approvals struct{}
	// PeerPolicy says that another replica has loaded a revision of the policy.
	PeerPolicy struct{ Revision string }
	// DeviceLease says that a replica has taken or lost a device's link, or has heard its runner's goodbye.
	DeviceLease struct{ DeviceID string }
)

// These changes concern only the broker that sees them.
type (
	// Policy says that this broker has put a new policy in force.
	Policy struct{}
	// DeviceConnected says that a device has a new link. It gets no work until the change has been reconciled.
	DeviceConnected struct {
		DeviceID string
		Device   client.Ref
		Org      scope.Scope
		// Sessions are those that its runner says have worked there.
		Sessions []string
	}
	// SessionStarted says that a session has started or woken. Its exec side takes no other work until the change's
	// reconciling has finished.
	SessionStarted struct{ SessionID string }
	// LeaseLapsed says that this replica's lease may have run out, so that it would not hear of a revocation.
	LeaseLapsed struct{}
	// DatabaseRecovered says that the database answers again. What it failed meanwhile must be decided again.
	DatabaseRecovered struct{}
)

func (Access) isChange()            {}
func (Quotas) isChange()            {}
func (Reach) isChange()             {}
func (Devices) isChange()           {}
func (ScopeRemoved) isChange()      {}
func (Approvals) isChange()         {}
func (PeerPolicy) isChange()        {}
func (DeviceLease) isChange()       {}
func (Policy) isChange()            {}
func (DeviceConnected) isChange()   {}
func (SessionStarted) isChange()    {}
func (LeaseLapsed) isChange()       {}
func (DatabaseRecovered) isChange() {}
