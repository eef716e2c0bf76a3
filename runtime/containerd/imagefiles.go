package containerd

import (
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/opencontainers/image-spec/identity"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

// imageFiles returns a folder with what [hostdir.Dirs.Prepare] needs of an image.
func (d *driver) imageFiles(ctx context.Context, spec runtime.Spec, image client.Image) (string, error) {
	digest := image.Target().Digest.String()
	if spec.Root {
		return d.dirs.WholeImage(ctx, digest, func(w io.Writer) error {
			return d.inImage(ctx, spec.ID, image, func(root string) error { return archive.WriteDiff(ctx, w, "", root) })
		})
	}
	return d.dirs.ImageFiles(ctx, digest+spec.UserAlias, func(into string) error {
		return d.inImage(ctx, spec.ID, image, func(root string) error {
			return layout.CopyFromImage(root, spec.UserAlias, func(place string) string { return filepath.Join(into, place) })
		})
	})
}

// inImage calls use with a folder that shows an image.
func (d *driver) inImage(ctx context.Context, sandbox string, image client.Image, use func(root string) error) error {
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
	return mount.WithReadonlyTempMount(ctx, mounts, use)
}
