//go:build !linux

package store

import "syscall"

func syncData(fd int) error { return syscall.Fsync(fd) }
