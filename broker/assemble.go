package broker

import (
	"context"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/approval"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/server/api"
	"github.com/remit-exec/remit/internal/service/admin"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/service/workbench"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/space"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/device"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/internal/target/sandbox"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// parts are the broker's services, in the order in which they are made. Each is given only earlier ones, and is complete
// when it is made. What an earlier one has to tell a later one goes through changes.
type parts struct {
	changes      *change.Stream
	agentDoor    api.AgentDoor
	space        *space.Monitor
	shares       *httplimit.Shares
	audit        *audit.Log
	guard        *guard.Guard
	devices      *device.Hub
	catalog      *catalog.Catalog
	deviceServer *device.Server
	approvals    *approval.Service
	review       *review.Service
	gate         *gate.Gate
	disks        *disk.Keeper
	sandboxes    *sandbox.Manager
	sessions     *session.Service
	execs        *exec.Service
	files        *files.Service
	links        *links.Service
	workbench    *workbench.Service
	admin        *admin.Service
}

// assemble makes the parts, and starts the reconciler.
func (b *Broker) assemble(ctx context.Context) error {
	b.changes = change.NewStream()
	b.agentDoor = api.NewAgentDoor()
	b.onClose(b.agentDoor.Close)
	b.space = space.New(b.dir, !b.cfg.Ephemeral)
	b.space.Reusable = func() int64 {
		pages, _ := b.state.Pages(ctx) // after a failure there is none
		return pages.FreeBytes
	}
	b.shares = httplimit.NewShares(b.state.Pacer(), b.cfg.Logger)
	if err := b.assembleCatalog(ctx); err != nil {
		return err
	}
	if err := b.assembleGate(ctx); err != nil {
		return err
	}
	if err := b.assembleDisks(ctx); err != nil {
		return err
	}
	b.assembleSessions()
	b.assembleAdministration(ctx)
	b.addGauges()

	stopReconciler := b.startReconciler()
	b.whenClosing(func() {
		if b.cfg.Ephemeral {
			b.sessions.EndWithin(context.WithoutCancel(ctx), "", client.EndRequested)
		}
		b.sessions.Close()
		b.devices.Close()
		stopReconciler()    // only now, since a device that connects publishes a change
		b.sandboxes.Close() // which frees any exec that is stuck writing to its link
		b.execs.Close()
	})
	return nil
}

// assembleCatalog makes the catalog, and what it needs.
func (b *Broker) assembleCatalog(ctx context.Context) (err error) {
	b.audit, err = b.deployment.openAuditLog(ctx)
	if err != nil {
		return err
	}
	if !b.cfg.Ephemeral {
		if err := b.checkDatabaseIsCurrent(ctx); err != nil {
			return err
		}
	}
	b.onClose(func() error { return b.audit.Checkpoint(context.WithoutCancel(ctx)) })
	b.guard = guard.New(b.policy, b.state, b.audit)
	b.devices = device.NewHub(device.Config{
		Store:   b.state,
		Leases:  b.cluster,
		Changes: b.changes,
		HostKey: b.hostKey,
		Grace:   b.cfg.Devices.Grace,
		Logger:  b.cfg.Logger,
	})
	runners := &device.Runners{Own: runnerPath(b.cfg.Runtime.Runner)}
	b.catalog = catalog.New(catalog.Config{
		Store:        b.state,
		Audit:        b.audit,
		Guard:        b.guard,
		Vault:        b.vault(),
		Changes:      b.changes,
		Devices:      b.devices,
		Inviter:      inviter{b.addressForDevices(), runners},
		DefaultImage: b.driver.Info().DefaultImage,
	})
	b.deviceServer = device.NewServer(b.devices, b.catalog, runners)
	return b.catalog.Seed(ctx)
}

// assembleGate makes the gate, and the review that it shares with commands and files.
func (b *Broker) assembleGate(ctx context.Context) (err error) {
	b.approvals, err = approval.New(ctx, approval.Config{
		Store:    b.state,
		Audit:    b.audit,
		Guard:    b.guard,
		Settings: func() approval.Settings { return b.reviewSettings.Settings().Approvals },
		Resolve:  b.catalog.Resolve,
		Logger:   b.cfg.Logger,
	})
	if err != nil {
		return err
	}
	b.whenClosing(b.approvals.Close)

	b.review = review.New(review.Config{
		Engine:     b.policy,
		Guard:      b.guard,
		Audit:      b.audit,
		Approvals:  b.approvals,
		Settings:   b.reviewSettings,
		Resolve:    b.catalog.Resolve,
		CheckSpace: b.space.Check,
		BindingKey: b.vault().Derive("approval binding 1"),
		InPerson:   b.cfg.Ephemeral && b.cfg.Attended,
		Unattended: b.cfg.Ephemeral && b.cfg.API.Listen == "" && !b.cfg.Attended,
		Logger:     b.cfg.Logger,
	})
	b.whenClosing(b.review.Close)

	cfg := b.outside
	cfg.Guard = b.guard
	cfg.Audit = b.audit
	cfg.Review = b.review
	cfg.Space = b.space
	cfg.Vault = b.vault()
	cfg.Reach = b.catalog.Reach
	cfg.Logger = b.cfg.Logger
	b.gate, err = gate.New(cfg)
	if err != nil {
		return err
	}
	b.whenClosing(b.gate.Close)
	return nil
}

// assembleSessions makes the sessions, and the services that work in them.
func (b *Broker) assembleSessions() {
	b.sandboxes = sandbox.NewManager(sandbox.Config{
		Driver:     b.driver,
		Store:      b.state,
		Peers:      b.cluster,
		Disks:      b.disks,
		HostKey:    b.hostKey,
		Lease:      b.cfg.Runtime.Lease,
		BlankSetup: b.gate.BlankSetup,
		Logger:     b.cfg.Logger,
	})
	b.sessions = session.New(session.Config{
		Store:       b.state,
		Audit:       b.audit,
		Guard:       b.guard,
		Catalog:     b.catalog,
		Sandboxes:   b.sandboxes,
		Devices:     b.devices,
		Gate:        b.gate,
		Cluster:     b.cluster,
		Changes:     b.changes,
		Disks:       b.disks,
		CheckSpace:  b.space.Check,
		ServeAgent:  b.agentDoor.ServeConn,
		MaxSessions: b.cfg.MaxSessions,
		Snapshots:   !b.cfg.Ephemeral || b.sandboxes.Runtime().WorkDir != "",
		Logger:      b.cfg.Logger,
	})
	b.execs = exec.New(exec.Config{
		Store:      b.state,
		Audit:      b.audit,
		Guard:      b.guard,
		Sessions:   b.sessions,
		Review:     b.review,
		CheckSpace: b.space.Check,
		Logger:     b.cfg.Logger,
	})
	b.files = files.New(files.Config{
		Guard:      b.guard,
		Sessions:   b.sessions,
		Reviews:    b.review,
		Audit:      b.audit,
		CheckSpace: b.space.Check,
	})
	b.links = links.New(links.Config{
		Store:    b.state,
		Audit:    b.audit,
		Guard:    b.guard,
		Vault:    b.vault(),
		Sessions: b.sessions,
		Files:    b.files,
		Changes:  b.changes,
		Resolve:  b.catalog.Resolve,
		Site:     b.linkSite(),
	})
}

// assembleAdministration makes the services that concern the broker itself.
func (b *Broker) assembleAdministration(ctx context.Context) {
	b.workbench = workbench.New(workbench.Config{
		Engine:    b.policy,
		Shadow:    b.shadow,
		Guard:     b.guard,
		Audit:     b.audit,
		Records:   b.records,
		Approvals: b.approvals,
		Changes:   b.changes,
		Logger:    b.cfg.Logger,
	})
	if err := b.workbench.Keep(ctx); err != nil {
		b.cfg.Logger.WarnContext(ctx, "cannot keep the policy for later explanations", "error", err)
	}
	b.admin = admin.New(admin.Config{
		Guard:        b.guard,
		Audit:        b.audit,
		Catalog:      b.catalog,
		Runtime:      b.sandboxes.Runtime,
		PolicyStatus: b.workbench.Status,
		ReviewStatus: b.reviewSettings.Status,
		Webhooks:     b.cfg.webhooks(),
	})
}

// adopt loads a session that no broker holds, and takes up its commands.
func (b *Broker) adopt(ctx context.Context, lease store.SessionLease) error {
	if err := store.Persist(ctx, func() error { return b.sessions.Adopt(ctx, lease) }); err != nil {
		return err
	}
	return b.execs.Resume(ctx, lease.SessionID)
}
