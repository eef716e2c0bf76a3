package hostdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// writableIn returns where one of a sandbox's writable places is, beneath the folder that holds them all. A sandbox can
// change what is in such a place, and not the place itself.
func writableIn(top, place string) string { return filepath.Join(top, path.Base(place)) }

// addWritable adds the places that commands can write to. They share one file system, if this process can make one.
func (d *Dirs) addWritable(ctx context.Context, spec runtime.Spec, imageRoot string, plan *Plan) error {
	open := d.openVolume
	if spec.Volume == "" {
		open = d.openScratch
	}
	top, err := open(ctx, spec, plan)
	if err != nil {
		return err
	}
	isNew := spec.Volume == "" || spec.NewVolume
	if isNew && imageRoot != "" {
		to := func(place string) string { return writableIn(top, layout.Unalias(place, spec.UserAlias)) }
		if err := layout.CopyFromImage(imageRoot, spec.UserAlias, to); err != nil {
			return err
		}
	}
	hadRoot := exists(filepath.Join(top, changesDir))
	for place, mode := range layout.Writable() {
		source := writableIn(top, place)
		isMade := isNew || !exists(source)
		if isMade {
			err = makeDir(source, mode)
		}
		switch {
		case err != nil:
		case hadRoot && spec.Root && !isMade: // its owners are as root has chosen them
		case hadRoot || !isOwnedBy(source, plan.UID, plan.GID):
			err = giveTo(source, plan.UID, plan.GID)
		}
		if err != nil {
			return err
		}
	}
	if hadRoot && !spec.Root {
		plan.Warnings = append(plan.Warnings, runtime.Warning{
			Code:    "image_changes_hidden",
			Message: "its disk has changes to the image, which do not show, because its profile does not have root",
		})
	}
	if spec.Root {
		top, err = d.shiftedDisk(spec.ID, top)
		if err != nil {
			return err
		}
	}
	for place := range layout.Writable() {
		plan.Mounts = append(plan.Mounts, runtime.Mount{Source: writableIn(top, place), Target: place})
	}
	return nil
}

// openScratch returns a folder whose files go with the sandbox.
func (d *Dirs) openScratch(ctx context.Context, spec runtime.Spec, plan *Plan) (top string, _ error) {
	if d.whyNoImages() != "" {
		return d.Path(spec.ID, filesDir), nil
	}
	image := d.Path(spec.ID, imageFile)
	size := d.diskSize(spec.Limits.DiskBytes)
	if err := makeImage(ctx, image, size, false); err != nil {
		return "", fmt.Errorf("making the sandbox's disk: %w", err)
	}
	warnIfSmall(plan, size, spec.Limits.DiskBytes)
	top = d.Path(spec.ID, stagedDisk)
	return top, attachImage(image, d.Path(spec.ID, loopNote), top, false)
}

// openVolume makes the sandbox the writer of its volume, and returns the folder with the volume's files.
func (d *Dirs) openVolume(ctx context.Context, spec runtime.Spec, plan *Plan) (top string, _ error) {
	v := &d.volumes
	if spec.NewVolume {
		if err := v.make(ctx, spec.Volume, d.diskSize(spec.Limits.DiskBytes)); err != nil {
			return "", fmt.Errorf("making the sandbox's disk: %w", err)
		}
	}
	found, err := v.find(spec.Volume)
	if err != nil {
		return "", err
	}
	if err := v.claim(ctx, spec.Volume, spec.ID); err != nil {
		return "", err
	}
	top = found.files
	if found.image != "" {
		top, err = d.stageImage(spec, plan, found.image)
	} else if d.whyNoImages() == "" {
		plan.Warnings = append(plan.Warnings, runtime.Warning{
			Code:    runtime.WarningLimitNotEnforced,
			Message: "no limit on disk: this session's files are from a broker that could not enforce one",
		})
	}
	if err != nil || spec.NewVolume {
		return top, err
	}
	if err := checkWritable(top); err != nil {
		return "", err
	}
	return top, clearScratch(top)
}

func (d *Dirs) stageImage(spec runtime.Spec, plan *Plan, image string) (top string, _ error) {
	if reason := d.whyNoImages(); reason != "" {
		return "", fmt.Errorf("its files are in an image, which cannot be mounted now: %s", reason)
	}
	info, err := os.Stat(image)
	if err != nil {
		return "", err
	}
	warnIfSmall(plan, info.Size(), spec.Limits.DiskBytes)
	top = d.Path(spec.ID, stagedDisk)
	return top, attachImage(image, d.volumes.path(spec.Volume, loopNote), top, true)
}

// checkWritable keeps a volume that has lost a place from passing for one in which that place is empty.
func checkWritable(top string) error {
	for _, place := range []string{layout.WorkDir, layout.Home, layout.Run} {
		if info, err := os.Lstat(writableIn(top, place)); err != nil || !info.IsDir() {
			return fmt.Errorf("%w: it has no %s", runtime.ErrVolumeDamaged, place)
		}
	}
	return nil
}

// clearScratch removes what is not part of a disk: /tmp, and all in the runner's folder but the snapshots.
func clearScratch(top string) error {
	run := writableIn(top, layout.Run)
	if err := os.Chmod(run, layout.Writable()[layout.Run]); err != nil {
		return err
	}
	entries, err := os.ReadDir(run)
	for _, entry := range entries {
		if entry.Name() != path.Base(layout.Snapshots) {
			err = errors.Join(err, tree.Remove(filepath.Join(run, entry.Name())))
		}
	}
	return errors.Join(err, tree.Remove(writableIn(top, layout.Temp)))
}

func isOwnedBy(dir string, uid, gid int) bool {
	info, err := os.Lstat(dir)
	if err != nil {
		return false
	}
	owner, known := info.Sys().(*syscall.Stat_t)
	return known && int(owner.Uid) == uid && int(owner.Gid) == gid
}

// giveTo has a folder and all in it belong to a user. A sandbox's user depends on its mounts and its engine, so it may be
// another than the one who wrote the files.
func giveTo(dir string, uid, gid int) error {
	// No sandbox has the folder, so nothing can be swapped for a symlink during the walk.
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		return os.Lchown(path, uid, gid)
	})
	if err != nil {
		return err
	}
	return os.Lchown(dir, uid, gid) // last, so that a walk that was cut short is made again
}
