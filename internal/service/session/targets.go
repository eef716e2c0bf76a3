package session

import (
	"context"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/device"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/internal/target/sandbox"
	"github.com/remit-exec/remit/runtime"
)

// makeTargets gives each side its target, as the session's placement says, with the sandboxes and disks that it has.
func (ses *session) makeTargets(from seed) {
	uploads := sandbox.NewUploadSlots(ses.Profile.Limits.Memory)
	newSandbox := func(side client.Side) target.Target {
		spec := specOf(ses.Profile, side)
		if side == client.SideExec {
			spec.UserAlias = ses.placement.SDK.UserAlias
		}
		owner := ses.sandboxOwner(side, from.fence)
		owner.Disk = ses.openDisk(side, spec, from.disks)
		if side == client.SideExec && ses.startsFromEnvironment() && !owner.Disk.Stored() {
			owner.Base = &sandbox.Base{ID: from.environment, Await: ses.awaitEnvironment}
		}
		t := ses.service.sandboxes.Target(owner, spec, uploads)
		ses.sandboxes[side] = t
		for _, row := range from.sandboxes {
			if row.Side == side {
				t.Adopt(row)
			}
		}
		return t
	}
	switch pin := ses.placement.Device; {
	case pin != nil:
		home := ses.devices.find(ses.Ref, *pin)
		ses.devices[pin.ID] = home
		home.target.UseGate(targetGate{Session: ses.gate})
		ses.execSide = home.target
		ses.agentSide = newSandbox(ses.effectiveSide(client.SideAgent))
	case ses.Profile.RunMode == client.ModeSandbox:
		ses.execSide = newSandbox(client.SideExec)
		ses.agentSide = ses.execSide
	default:
		ses.execSide = newSandbox(client.SideExec)
		ses.agentSide = newSandbox(client.SideAgent)
	}
}

// hasDisks reports whether the session's files outlive its sandboxes.
func (r Ref) hasDisks() bool { return r.placement.Asked != nil && r.service.disks != nil }

// openDisk returns a side's disk, which is a new one unless it is among the stored, or nil if the session has none.
func (ses *session) openDisk(side client.Side, spec runtime.Spec, stored []store.Disk) *disk.Disk {
	if !ses.hasDisks() {
		return nil
	}
	row := store.Disk{ID: ids.New(ids.Disk), Scope: ses.Scope, SessionID: ses.ID, Side: side, CreatedAt: store.Now()}
	if i := slices.IndexFunc(stored, func(d store.Disk) bool { return d.Side == side }); i >= 0 {
		row = stored[i]
	}
	terms := disk.TermsOf(spec)
	terms.Own = !ses.row.WokenAt.IsZero()
	return ses.service.disks.Open(row, terms)
}

// saveDisks saves the disks that need it, side by side. No lock is held.
func (ses *session) saveDisks(ctx context.Context, moment disk.Moment) error {
	var saving errgroup.Group
	for _, t := range ses.sandboxes {
		saving.Go(func() error { return t.Save(ctx, moment) })
	}
	return saving.Wait()
}

// effectiveSide returns the side that the gate and policy see. In sandbox mode there is only the exec side.
func (r Ref) effectiveSide(side client.Side) client.Side {
	if r.Profile.RunMode == client.ModeSandbox {
		return client.SideExec
	}
	return side
}

func (ses *session) targetOf(side client.Side) target.Target {
	if side == client.SideAgent {
		return ses.agentSide
	}
	return ses.execSide
}

// targets returns each of the session's targets once. The lock is held.
func (ses *session) targets() []target.Target {
	all := slices.Compact([]target.Target{ses.execSide, ses.agentSide})
	for _, used := range ses.devices {
		if used.target != ses.execSide {
			all = append(all, used.target)
		}
	}
	return all
}

// allTargets is targets for a caller that does not hold the lock.
func (ses *session) allTargets() []target.Target {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.targets()
}

// locateTargets is [target.Target.Locate] for all the session's targets. The lock is not held.
func (ses *session) locateTargets() {
	for _, t := range ses.allTargets() {
		t.Locate()
	}
}

func specOf(p client.Profile, side client.Side) runtime.Spec {
	spec := runtime.Spec{
		Image:      p.AgentImage,
		OCIRuntime: p.OCIRuntime,
		Limits: runtime.Limits{
			CPUs:        p.Limits.CPUs,
			MemoryBytes: int64(p.Limits.Memory),
			Pids:        p.Limits.Pids,
			DiskBytes:   int64(p.Limits.Disk),
		},
	}
	// Only the exec side gets mounts, because a folder on both sides would let one plant code in the other.
	if side == client.SideExec {
		spec.Image = p.Image
		spec.Root = p.Root
		for _, mount := range p.Mounts {
			spec.Mounts = append(spec.Mounts, runtime.Mount(mount))
		}
	}
	return spec
}

func (ses *session) sandboxOwner(side client.Side, fence int64) sandbox.Owner {
	owner := sandbox.Owner{
		SessionID:      ses.ID,
		Side:           side,
		Fence:          fence,
		Gate:           targetGate{ses.gate, ses.aliasEnv()},
		Failed:         ses.fail,
		Halt:           func(why *client.Problem) { ses.halt(side, why) },
		CheckPlacement: ses.checkWeakerSandbox,
	}
	if side == ses.effectiveSide(client.SideAgent) {
		agent := guard.Agent(ses.ID, ses.Scope)
		owner.ServeAgent = func(conn io.ReadWriteCloser) { ses.service.serveAgent(agent, conn) }
	}
	return owner
}

// targetGate fits the gate to [target.Gate], whose package is in a lower layer and cannot name the gate's types.
type targetGate struct {
	*gate.Session
	// execEnv is added to the exec side's setup.
	execEnv []string
}

func (g targetGate) Setup(ctx context.Context, side client.Side, traits devicelink.Traits) (*devicelink.Setup, error) {
	setup, err := g.Session.Setup(ctx, side, traits)
	if err == nil && side == client.SideExec {
		setup.Env = slices.Concat(g.execEnv, setup.Env)
	}
	return setup, err
}

func (g targetGate) Report(side client.Side) target.Report { return g.Session.Report(side) }

// Expect has sandboxes kept warm for a scope's first session, if its profile starts one.
func (s *Service) Expect(ctx context.Context, in scope.Scope) {
	terms, err := s.catalog.Terms(ctx, in, "")
	if err == nil && terms.Profile.RunMode != client.ModeDevice {
		s.sandboxes.Expect(specOf(guard.Effective(terms.Profile), client.SideExec), "")
	}
}

func (r Ref) deviceTarget(pin store.DevicePin) *device.Target {
	s := r.service
	return s.devices.Target(r.ID, pin, func(ctx context.Context) (device.Terms, error) {
		return s.catalog.DeviceTerms(ctx, r.Scope, pin, r.Profile.Ref)
	})
}

// usedDevice is a device that a session runs on, or that it operates as a person would: by a terminal, say.
type usedDevice struct {
	pin    store.DevicePin
	target *device.Target
	// operatedBy holds the capabilities by which the session has operated the device. Each is decided again in a recheck.
	operatedBy map[client.Capability]struct{}
}

// usedDevices holds a session's, by the device's id.
type usedDevices map[string]*usedDevice

// find returns the entry for a device, or else a new one. The caller adds that once policy has allowed the device.
func (devices usedDevices) find(r Ref, pin store.DevicePin) *usedDevice {
	if used, found := devices[pin.ID]; found {
		return used
	}
	return &usedDevice{pin: pin, target: r.deviceTarget(pin), operatedBy: map[client.Capability]struct{}{}}
}

// recallOperated notes a device on which the session ran commands under an earlier broker. The lock is held.
func (ses *session) recallOperated(pin store.DevicePin) {
	if _, known := ses.devices[pin.ID]; known {
		return
	}
	used := ses.devices.find(ses.Ref, pin)
	used.operatedBy[client.CanUseTerminal] = struct{}{}
	ses.devices[pin.ID] = used
}

// Where says where a caller wants a piece of work done.
type Where struct {
	Side client.Side
	// Device names a device to operate, in the place of the exec side.
	Device string
}

func (where Where) check() error {
	if where.Side != client.SideExec && where.Side != client.SideAgent {
		return fault.Invalid("%.80q is not a side", where.Side)
	}
	if where.Side == client.SideAgent && where.Device != "" {
		return fault.Invalid("give a device or the agent side, not both")
	}
	return nil
}

// CheckRoot returns why work cannot be done as root somewhere.
func (r Ref) CheckRoot(where Where) error {
	switch {
	case where.Device != "" || r.Profile.RunMode == client.ModeDevice:
		return fault.New(client.CodeNotSupported, "on a device, work is done only as the user who started its runner")
	case r.effectiveSide(where.Side) != client.SideExec:
		return fault.New(client.CodeNotSupported, "the agent side has no root")
	case !r.Profile.Root:
		problem := fault.New(client.CodeNotSupported, "profile %s does not have root", r.Profile.Name)
		return fault.WithHint(problem, "The service administrator can give it `root: true`, which new sessions then have.")
	}
	return nil
}

// locateDevice returns the device that a name means for the session. No lock is held.
func (r Ref) locateDevice(ctx context.Context, name string) (store.DevicePin, error) {
	pin, err := r.service.catalog.DeviceNamed(ctx, r.Scope, name)
	if err != nil {
		return pin, err
	}
	r.deviceTarget(pin).Locate()
	return pin, nil
}
