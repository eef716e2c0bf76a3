//go:build !linux

package bubblewrap

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/runtime"
)

// Open fails, as bubblewrap exists only on Linux.
func Open(context.Context, runtime.Options, string) (runtime.Driver, error) {
	return nil, errors.New("bubblewrap exists only on Linux")
}
