package disk

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/runtime"
)

// ErrInUse says that a sandbox has the disk, so that it is not at rest.
var ErrInUse = errors.New("a sandbox has the disk")

var errElsewhere = unavailable("they are in a data folder or a runtime that no running broker has")

func unavailable(format string, args ...any) *client.Problem {
	return fault.New(client.CodeDiskUnavailable, "the files cannot be reached: "+format, args...)
}

func damaged(cause error) *client.Problem {
	return fault.New(client.CodeDiskDamaged, "the files cannot be restored: %s", plain.Cut(cause.Error(), 1000))
}

// ProblemOf returns the problem if a disk is why a sandbox did not start, and otherwise nil.
func ProblemOf(err error) *client.Problem {
	if errors.Is(err, runtime.ErrVolumeDamaged) {
		return damaged(err)
	}
	switch client.CodeOf(err) {
	case client.CodeDiskDamaged, client.CodeDiskUnavailable, client.CodeDiskNotKept, client.CodeDiskFull, client.CodeSetupFailed:
		return fault.From(err)
	default:
		return nil
	}
}

// explain returns what a caller is told when a disk could not be saved or copied.
func explain(ctx context.Context, err error) error {
	_, isProblem := errors.AsType[*client.Problem](err)
	_, isRunners := errors.AsType[*devicelink.Error](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, runtime.ErrVolumeDamaged):
		return damaged(err)
	case !isProblem && (isRunners || errors.Is(err, devicelink.ErrBroken)):
		problem := fault.New(client.CodeDiskUnavailable, "the sandbox's files cannot be read: %s", plain.Cut(err.Error(), 1000))
		return fault.WithHint(problem, "They are still in the sandbox, if that is running. Try again.")
	}
	return err
}
