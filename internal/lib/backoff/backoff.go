// Package backoff paces attempts at something that keeps failing.
package backoff

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// jitter is the part by which a delay may be shorter or longer than its nominal value, so that those who failed
// together do not all try again together.
const jitter = 0.25

// Backoff yields delays that double from a first one up to a longest one. It is not safe for concurrent use.
type Backoff struct {
	delays backoff.ExponentialBackOff
}

// New returns a back-off whose next delay is about first.
func New(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval:     first,
		MaxInterval:         longest,
		Multiplier:          2,
		RandomizationFactor: jitter,
	}}
}

// Next returns the next delay, for a caller that does its own waiting.
func (b *Backoff) Next() time.Duration { return b.delays.NextBackOff() }

// Wait waits for the next delay, or until ctx ends.
func (b *Backoff) Wait(ctx context.Context) { Sleep(ctx, b.Next()) }

// Reset goes back to the first delay. Call it after a success.
func (b *Backoff) Reset() { b.delays.Reset() }

// Sleep waits for d, or until ctx ends. It reports whether it has waited for all of d.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
