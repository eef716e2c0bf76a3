// Package integration tests the built programs from outside, on real engines.
package integration
