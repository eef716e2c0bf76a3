package sandbox

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/runtime"
)

// Base is a stored disk that never changes, and that a new disk starts as a copy of.
type Base struct {
	// ID is empty unless the disk is known to be there.
	ID string
	// Await returns the id that it has now, once there is one, and tells progress what it is waiting for.
	Await func(ctx context.Context, progress func(string)) (id string, _ error)
}

// start gives an owner a warm sandbox, or else starts one in the background.
func (m *Manager) start(owner Owner, spec runtime.Spec) *Sandbox {
	base := cmp.Or(owner.Base, &Base{}).ID
	awaitsBase := owner.Base != nil && base == ""
	if !awaitsBase && (owner.Disk == nil || !owner.Disk.HasVolume()) {
		if ready, found := m.pool.take(spec, base); found {
			ready.sandbox.keep(owner, func(ctx context.Context) error {
				m.Expect(spec, base)
				return ready.sandbox.startWarm(ctx, ready.created)
			})
			return ready.sandbox
		}
	}
	s := m.hold(ids.New(ids.Sandbox))
	s.keep(owner, func(ctx context.Context) error { return s.startCold(ctx, spec) })
	return s
}

func (s *Sandbox) startWarm(ctx context.Context, blank created) error {
	if _, err := s.beginDisk(ctx); err != nil {
		return errors.Join(err, blank.link.Close())
	}
	return s.fillAndRecord(ctx, blank)
}

func (s *Sandbox) startCold(ctx context.Context, spec runtime.Spec) (err error) {
	spec.Volume, err = s.beginDisk(ctx)
	if err != nil {
		return err
	}
	if base := s.owner.Load().Base; base != nil {
		return s.startOnBase(ctx, spec, base)
	}
	started, err := s.create(ctx, spec)
	if err != nil {
		return err
	}
	if spec.Volume != "" {
		return s.record(ctx, started)
	}
	s.manager.Expect(spec, "")
	return s.fillAndRecord(ctx, started)
}

func (s *Sandbox) startOnBase(ctx context.Context, spec runtime.Spec, base *Base) error {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		id, err := base.Await(ctx, s.showProgress)
		if err != nil {
			return err
		}
		copied, err := s.manager.disks.CopyAtRest(ctx, id)
		if client.CodeOf(err) == client.CodeDiskNotKept && attempt < attempts { // a newer one has just taken its place
			continue
		}
		if err != nil {
			return err
		}
		started, err := s.createOn(ctx, spec, copied)
		if err != nil {
			return err
		}
		s.manager.Expect(spec, id)
		return s.record(ctx, started)
	}
}

// createOn is create for a sandbox that has the files of a copy, which it takes over.
func (s *Sandbox) createOn(ctx context.Context, spec runtime.Spec, copied *disk.Copy) (created, error) {
	if copied.Row.Volume != "" && copied.Row.Limit == spec.Limits.DiskBytes {
		spec.Volume = copied.Row.Volume
		s.releaseVolume = copied.Close
		return s.create(ctx, spec)
	}
	defer copied.Close(ctx)
	blank, err := s.create(ctx, spec)
	if err != nil {
		return created{}, err
	}
	s.showProgress("copying the prepared environment")
	files := s.manager.disks.Open(copied.Row, disk.TermsOf(spec))
	if err := files.Restore(ctx, disk.Runner{Link: blank.link, Caller: s.caller()}, blank.volume); err != nil {
		return created{}, errors.Join(err, blank.link.Close())
	}
	return blank, nil
}

func (s *Sandbox) showProgress(text string) { s.update(func() { s.progress = text }) }

// beginDisk returns the volume that the owner's disk has for the sandbox, or "".
func (s *Sandbox) beginDisk(ctx context.Context) (volume string, _ error) {
	if d := s.owner.Load().Disk; d != nil {
		return d.Begin(ctx)
	}
	return "", nil
}

// fillAndRecord gives a blank sandbox the files of its owner's disk, if that has any.
func (s *Sandbox) fillAndRecord(ctx context.Context, blank created) error {
	if d := s.owner.Load().Disk; d != nil && d.Stored() {
		s.showProgress("restoring the session's files")
		if err := d.Restore(ctx, disk.Runner{Link: blank.link, Caller: s.caller()}, blank.volume); err != nil {
			return errors.Join(err, blank.link.Close())
		}
	}
	return s.record(ctx, blank)
}

// created is what is known of a sandbox that is running and has not been recorded.
type created struct {
	link     *devicelink.Link
	warnings []runtime.Warning
	// volume is empty if it has none.
	volume string
	// missingLimits are those that it lacks, although its driver takes them for enforced.
	missingLimits []runtime.Limit
}

// create fills in the spec's id, key, lease and progress, and starts a sandbox from it. Unless the spec names a
// volume, the sandbox is blank.
func (s *Sandbox) create(ctx context.Context, spec runtime.Spec) (created, error) {
	m := s.manager
	spec.ID = s.id
	spec.BrokerKey = ssh.FingerprintSHA256(m.hostKey.PublicKey())
	spec.Lease = m.lease
	spec.Progress = s.showProgress
	if spec.Volume == "" && m.disks != nil {
		spec.Volume, s.releaseVolume = m.disks.NewVolume()
		spec.NewVolume = spec.Volume != ""
	}

	creating, cancel := context.WithTimeout(ctx, createWithin)
	defer cancel()
	warnings, err := m.driver.Create(creating, spec)
	if err != nil {
		return created{}, err
	}
	// No command has run yet, so whoever answers first is the runner. Its key is then pinned.
	link, err := s.connect(ctx, firstLinkWithin)
	if err != nil {
		return created{}, err
	}
	blank := created{link: link, warnings: warnings, volume: spec.Volume}
	if err := m.inspect(spec, &blank); err != nil {
		return created{}, errors.Join(err, link.Close())
	}
	// The lock is taken here and not in the goroutine, so that the blank setup comes before a session's.
	s.settingUp.Lock()
	go func() {
		defer s.settingUp.Unlock()
		s.sendSetup(link, m.blankSetup(link.Hello.Traits))
	}()
	return blank, nil
}

// record stores the sandbox as its owner's. Only then can it be sent anything.
func (s *Sandbox) record(ctx context.Context, blank created) error {
	ctx, cancel := context.WithTimeout(ctx, createWithin)
	defer cancel()
	owner := s.owner.Load()
	if len(blank.missingLimits) > 0 { // policy may have allowed the session in the belief that they hold
		if err := owner.CheckPlacement(ctx); err != nil {
			return errors.Join(err, blank.link.Close())
		}
	}
	row := store.Sandbox{
		ID:        s.id,
		SessionID: owner.SessionID,
		Side:      owner.Side,
		RunnerKey: blank.link.RunnerKey,
		BootID:    blank.link.Hello.BootID,
	}
	for _, w := range blank.warnings {
		row.Warnings = append(row.Warnings, client.Warning{Code: client.Code(w.Code), Message: w.Message})
	}
	err := store.Persist(ctx, func() error {
		insert := func(tx store.Tx) error { return tx.InsertSandbox(ctx, row) }
		if owner.Disk != nil {
			return owner.Disk.Attach(ctx, blank.volume, insert)
		}
		return s.manager.store.Write(ctx, insert)
	})
	if err != nil {
		return errors.Join(err, blank.link.Close())
	}
	s.update(func() {
		s.row = row
		s.link = blank.link
		s.progress = ""
	})
	return nil
}
