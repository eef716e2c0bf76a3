package containerd

import (
	"context"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/opencontainers/image-spec/identity"

	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

// imageFiles returns a folder with what an image has in the places that a new disk starts with.
func (d *driver) imageFiles(ctx context.Context, sandbox string, image client.Image) (string, error) {
	return d.dirs.ImageFiles(ctx, image.Target().Digest.String(), func(into string) error {
		// The engine removes the view with its lease, even if this process dies.
		ctx, release, err := d.engine.WithLease(ctx, leases.WithRandomID(), leases.WithExpiration(time.Hour))
		if err != nil {
			return err
		}
		defer func() { _ = release(context.WithoutCancel(ctx)) }()
		layers, err := image.RootFS(ctx)
		if err != nil {
			return err
		}
		snapshots := d.engine.SnapshotService(defaults.DefaultSnapshotter)
		view := hostdir.Name(sandbox) + "-files"
		mounts, err := snapshots.View(ctx, view, identity.ChainID(layers).String())
		if err != nil {
			return err
		}
		defer func() { _ = snapshots.Remove(context.WithoutCancel(ctx), view) }()
		return mount.WithReadonlyTempMount(ctx, mounts, func(root string) error {
			return hostdir.CopyFromImage(root, func(place string) string { return filepath.Join(into, place) })
		})
	})
}
