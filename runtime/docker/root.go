package docker

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

func (d *driver) checkRoot(spec runtime.Spec) error {
	switch {
	case d.sharesFiles():
		return d.dirs.CheckRoot(spec)
	case spec.Root:
		return hostdir.NoRoot("the engine does not share the broker's files")
	}
	return nil
}

// mountTopFolders gives a container its writable image. Docker takes no mount at /, so each folder in there is mounted by
// itself, and nothing new can be made beside them.
func mountTopFolders(plan *hostdir.Plan) error {
	entries, err := os.ReadDir(plan.Root)
	var folders []runtime.Mount
	for _, entry := range entries {
		target := "/" + entry.Name()
		// IsDir is false for a symlink, which the engine would follow on the host.
		if entry.IsDir() && !plan.Has(target) && !slices.Contains(hostdir.KernelMounts, target) {
			folders = append(folders, runtime.Mount{Source: filepath.Join(plan.Root, target), Target: target})
		}
	}
	plan.Mounts = append(folders, plan.Mounts...)
	plan.Warnings = append(plan.Warnings, runtime.Warning{
		Code:    "top_folder_read_only",
		Message: "on this runtime, root can change the image's folders but can make nothing new directly in /",
	})
	return err
}
