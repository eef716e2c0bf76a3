package hostdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// smallestDisk is what a sandbox gets however little is free.
const smallestDisk = 16 << 20

// diskSize returns the size of a new sandbox's disk: its limit, or less if this machine could not hold that much. A
// write beyond the disk fails cleanly, whereas one that the machine has no room for is lost after it seemed to succeed.
func (d *Dirs) diskSize(limit int64) int64 {
	var machine unix.Statfs_t
	if unix.Statfs(d.root, &machine) != nil {
		return limit
	}
	free := int64(machine.Bavail) * int64(machine.Bsize) //nolint:unconvert // The types differ between platforms.
	return min(max(free-layout.FreeBesideDisk, smallestDisk), limit)
}

func warnIfSmall(plan *Plan, size, limit int64) {
	if size < limit {
		plan.Warnings = append(plan.Warnings, runtime.Warning{
			Code: "small_disk",
			Message: fmt.Sprintf("this sandbox can hold %d MiB, which is less than its limit, as the broker's disk had no more free",
				size>>20),
		})
	}
}

// DiskUsage is [runtime.DiskMeter.DiskUsage].
func (d *Dirs) DiskUsage(ctx context.Context, id string) (bytes int64, err error) {
	switch volume, _ := os.ReadFile(d.Path(id, volumeNote)); {
	case len(volume) > 0:
		bytes, err = d.volumes.Usage(ctx, string(volume))
	case exists(d.Path(id, imageFile)):
		bytes, err = content{image: d.Path(id, imageFile)}.usage(ctx)
	default:
		bytes, err = content{files: d.Path(id, filesDir)}.usage(ctx)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errMissing) { // it is starting, or has gone
		return 0, nil
	}
	return bytes, err
}

func (c content) usage(ctx context.Context) (bytes int64, _ error) {
	if c.image != "" {
		info, err := os.Stat(c.image)
		if err != nil {
			return 0, err
		}
		return tree.Allocated(info), nil
	}
	files, err := os.OpenRoot(c.files) // which no symlink leads out of
	if err != nil {
		return 0, err
	}
	defer files.Close()
	err = fs.WalkDir(files.FS(), ".", func(_ string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil {
			bytes += tree.Allocated(info)
		}
		return ctx.Err()
	})
	return bytes, err
}
