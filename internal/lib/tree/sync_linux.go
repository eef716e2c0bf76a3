package tree

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncFileSystem returns once all that has been written to the file system of a path is on its disk.
func SyncFileSystem(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
