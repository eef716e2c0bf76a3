package main

// A sandbox is always Linux.
var (
	sandboxCommands map[string]func(args []string) error
	copyImageFiles  func() error
	sudoCommand     func(args []string) int
)
