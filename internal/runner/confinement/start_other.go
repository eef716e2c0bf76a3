//go:build !linux

package confinement

import (
	"context"
	"errors"
)

// Start fails, since only Linux has what a confinement is made of.
func Start(context.Context, Spec, func(Notice)) (*Process, error) {
	return nil, errors.New("commands can be confined only on Linux, and are not run unconfined instead")
}

// Shortfall has nothing to say, as there is no confinement.
func Shortfall() string { return "" }
