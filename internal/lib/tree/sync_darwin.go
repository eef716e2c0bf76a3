package tree

import "golang.org/x/sys/unix"

// SyncFileSystem writes out what has been written to the file system of a path, and here to every other too.
func SyncFileSystem(string) error { return unix.Sync() }
