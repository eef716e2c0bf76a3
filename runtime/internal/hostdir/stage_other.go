//go:build !linux

package hostdir

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/runtime"
)

// Privileged reports whether this process may mount.
func Privileged() bool { return false }

// SeesMounts reports whether the server at a Unix socket shares this process's mount namespace.
func SeesMounts(context.Context, string) bool { return false }

// Settle has nothing to do where nothing is mounted.
func (*Dirs) Settle(string) error { return nil }

func (*Dirs) whyNoImages() string { return "a sandbox gets a disk of its own only on Linux" }

func makeImage(context.Context, string, int64, bool) error { return errors.ErrUnsupported }
func attachImage(_, _, _ string, _ bool) error             { return errors.ErrUnsupported }
func inImage(_, _ string, _ func(string) error) error      { return errors.ErrUnsupported }
func flushImage(string) error                              { return errors.ErrUnsupported }
func reflink(_, _ string) error                            { return errors.ErrUnsupported }

type pool struct {
	path   string
	wanted bool
}

func (*pool) find() (string, error)                      { return "", nil }
func (*pool) findOrMake(context.Context) (string, error) { return "", nil }
func (*pool) close()                                     {}

func (*Dirs) mapOwner(runtime.Spec, int, hostMount) (string, error) {
	return "", errors.ErrUnsupported
}

func (*Dirs) shiftedView(_, _, _ string, _ bool) (string, error) { return "", errors.ErrUnsupported }
func (overlay) mount(string) error                               { return errors.ErrUnsupported }
func (overlay) mountAsNobody(string) error                       { return errors.ErrUnsupported }

// SeesFiles reports false: here an engine is in a virtual machine.
func SeesFiles(context.Context, string, ...string) bool { return false }
