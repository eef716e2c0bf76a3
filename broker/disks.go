package broker

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"time"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/space"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

// DisksConfig says where sessions' disks and templates are kept. By default they are in the data folder.
type DisksConfig struct {
	// Bucket is the URL of a bucket in a store that speaks S3, such as https://s3.example.com/remit, which may go on
	// with a folder. Disks at rest are then there, so that any replica can wake any session.
	Bucket string
	// Region is the bucket's. By default the store is asked.
	Region string
	// UseRole logs in with the role of the machine or the pod. Otherwise the credentials are those in
	// AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in AWS's file of credentials.
	UseRole bool
	// NoPool is [runtime.Options.NoPool].
	NoPool bool
}

// checkBucketWithin is how long a broker that starts waits to hear from its bucket.
const checkBucketWithin = 5 * time.Second

func (b *Broker) archiveFolder() *disk.Folder {
	return &disk.Folder{Path: filepath.Join(b.dir, archivesDir), Free: space.New(b.dir, false).Free}
}

// assembleDisks makes the keeper of disks. An ephemeral broker has none, as nothing of it is to last.
func (b *Broker) assembleDisks(ctx context.Context) (err error) {
	if b.cfg.Ephemeral {
		return nil
	}
	cfg := disk.Config{
		Driver: b.driver,
		Store:  b.state,
		Audit:  b.audit,
		Folder: b.archiveFolder(),
		Site:   b.deployment.site(),
		Logger: b.cfg.Logger,
	}
	if b.cfg.Disks.Bucket != "" {
		cfg.Bucket, err = b.openBucket(ctx)
		if err != nil {
			return err
		}
	}
	b.disks = disk.NewKeeper(cfg)
	return nil
}

func (b *Broker) openBucket(ctx context.Context) (*disk.Bucket, error) {
	// All replicas have the audit log's key, and a broker that is restored from a backup has a new one. So that broker
	// never reaps the archives of the one that was backed up.
	owner := sha256.Sum256(b.keys.audit[ed25519.SeedSize:])
	bucket, err := disk.OpenBucket(disk.BucketConfig{
		URL:          b.cfg.Disks.Bucket,
		Region:       b.cfg.Disks.Region,
		UseRole:      b.cfg.Disks.UseRole,
		Installation: fmt.Sprintf("remit-%.8x", owner),
	})
	if err != nil {
		return nil, err
	}
	b.whenClosing(bucket.Close)
	ctx, cancel := context.WithTimeout(ctx, checkBucketWithin)
	defer cancel()
	if err := bucket.Check(ctx); err != nil {
		b.cfg.Logger.ErrorContext(ctx, "the bucket cannot be used now, so no disk can be saved to it or woken from it", "error", err)
	}
	return bucket, nil
}

// tendDisks deletes what has been kept long enough or whose room is needed, and reaps what no disk has.
func (b *Broker) tendDisks(c *chores) {
	c.every(time.Second, "end paused sessions", b.asLeader(func(ctx context.Context) error {
		return b.sessions.SweepStopped(ctx, time.Now())
	}))
	c.every(time.Second, "delete kept disks", b.asLeader(func(ctx context.Context) error {
		return b.disks.Expire(ctx, time.Now())
	}))
	c.every(2*time.Second, "run the profiles' setups", b.asLeader(b.sessions.NewSetupReconciler().Reconcile))
	c.start(b.keepRoomForDisks)
	c.every(30*time.Second, "reap disks", b.disks.Reap)
	c.every(time.Minute, "measure disks", func(ctx context.Context) error { return b.disks.Measure(ctx, "") })
	c.every(10*time.Minute, "reap the bucket", b.asLeader(b.disks.ReapBucket))
}

// keepRoomForDisks has the disks of ended sessions go before any writer is stopped, or new work refused.
func (b *Broker) keepRoomForDisks(ctx context.Context) {
	// A file system may take a moment to show the room that a deletion has made.
	const afterDeleting = 2 * time.Second
	for ctx.Err() == nil {
		free, total, err := b.space.Sizes()
		wait := space.LookAgainAfter(free)
		if lacking := layout.FreeBesideKept(total) - free; err == nil && lacking > 0 {
			wait = afterDeleting
			if err := b.disks.MakeRoom(ctx, lacking); err != nil && ctx.Err() == nil {
				b.cfg.Logger.WarnContext(ctx, "cannot delete kept disks to make room now", "error", err)
			}
		}
		backoff.Sleep(ctx, wait)
	}
}

func (b *Broker) addDiskGauges() {
	b.metrics.Gauge("remit_sessions_paused", "Paused sessions that have no sandbox.", b.reportStopped, "org")
	b.metrics.Gauge("remit_disks", "Disks: of live sessions, kept after an end, and templates.",
		b.reportStorage(func(s store.Storage) int64 { return s.Disks }), "org", "kind")
	b.metrics.Gauge("remit_disk_bytes", "What those take.",
		b.reportStorage(func(s store.Storage) int64 { return s.Bytes }), "org", "kind")
}

func (b *Broker) reportStopped(report telemetry.Report) error {
	counts, err := b.state.CountStopped(context.Background())
	byOrg := map[string]int{}
	for _, count := range counts {
		byOrg[count.Scope.Org()] += int(count.Count)
	}
	for org, n := range byOrg {
		report(n, org)
	}
	return err
}

func (b *Broker) reportStorage(figure func(store.Storage) int64) func(telemetry.Report) error {
	return func(report telemetry.Report) error {
		storage, err := b.state.Storage(context.Background(), "")
		for _, part := range storage {
			report(int(figure(part)), part.Org, string(part.Kind))
		}
		return err
	}
}
