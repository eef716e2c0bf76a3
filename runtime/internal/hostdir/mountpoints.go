package hostdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/runtime"
)

// clearMountPoints prepares for the mounts that lie inside the writable places. An earlier sandbox may have left a
// symlink on the way to one, and the engine would follow it while it can still reach the host's files. So whatever is in
// the way gets another name. No sandbox has the files now, so nothing can be swapped meanwhile.
func clearMountPoints(id string, plan *Plan, writable []runtime.Mount) error {
	writable = slices.DeleteFunc(writable, func(place runtime.Mount) bool {
		return !slices.Contains(plan.Mounts, place) // a requested mount has replaced it
	})
	mounts := slices.Clone(plan.Mounts)
	for _, target := range KernelMounts {
		mounts = append(mounts, runtime.Mount{Source: "/", Target: target}) // any folder stands for their source
	}
	for _, place := range append(plan.imageMounts(), writable...) {
		for _, mount := range mounts {
			rel, inside := within(place.Target, mount.Target)
			if !inside {
				continue
			}
			obstacle, err := findObstacle(place.Source, rel, mount.Source)
			if obstacle != "" {
				aside := obstacle + ".before-" + id
				err = os.Rename(filepath.Join(place.Source, obstacle), filepath.Join(place.Source, aside))
				plan.Warnings = append(plan.Warnings, runtime.Warning{
					Code: "moved_for_mount",
					Message: fmt.Sprintf("%s was in the way of the mount at %s, and is now %s",
						filepath.Join(place.Target, obstacle), mount.Target, filepath.Join(place.Target, aside)),
				})
			}
			if err != nil {
				return fmt.Errorf("cannot mount at %s: %w", mount.Target, err)
			}
		}
	}
	return nil
}

// findObstacle returns the first part of a path beneath top that keeps source from being mounted there, or "".
func findObstacle(top, path, source string) (string, error) {
	mounted, err := os.Stat(source)
	if err != nil {
		return "", err
	}
	walked := ""
	for name := range strings.SplitSeq(path, "/") {
		walked = filepath.Join(walked, name)
		info, err := os.Lstat(filepath.Join(top, walked))
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err != nil {
			return "", err
		}
		needsFile := walked == path && !mounted.IsDir()
		if (needsFile && !info.Mode().IsRegular()) || (!needsFile && !info.IsDir()) {
			return walked, nil
		}
	}
	return "", nil
}
