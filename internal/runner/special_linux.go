package runner

import (
	"os"

	"golang.org/x/sys/unix"
)

// inProc reports whether the runner would be reading its own memory on someone's behalf.
func inProc(f *os.File) bool {
	var mount unix.Statfs_t
	return unix.Fstatfs(int(f.Fd()), &mount) != nil || mount.Type == unix.PROC_SUPER_MAGIC
}
