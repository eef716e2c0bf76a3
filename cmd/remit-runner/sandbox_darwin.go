package main

// A sandbox is always Linux.
var (
	sandboxCommands map[string]func(args []string) error
	sudoCommand     func(args []string) int
)
