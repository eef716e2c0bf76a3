// Package cli is the remit command. It reaches a broker only through package client, even one in
// its own process. What was asked for goes to stdout, and Remit's own words go to stderr.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/internal/cli/foreground"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// exitStatus ends the program with a status, when all has been said.
type exitStatus int

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(int(e)) }

// rootCommand returns remit, with all its commands beneath it.
func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "remit",
		Short: "Run an AI agent's commands where policy says they may run",
		Long: `Remit runs an AI agent's commands where policy says they may run.

REMIT_URL and REMIT_TOKEN name a broker, and REMIT_CA_FILE a private CA for it.
Without them, run, mcp, check and hook start a broker inside their own process, and
audit reads what those recorded.`,
		Example:       "  remit run -- uname -a\n  remit run -v \"$PWD:/workspace\" -- make test\n  remit audit list",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(usage)
	addGroup(root, "Run commands:", runCommand(), sessionCommand(), templateCommand(), setupCommand(),
		execCommand(), logsCommand(), killCommand(),
		cpCommand(), linkCommand(), portForwardCommand(), mcpCommand())
	addGroup(root, "Review and undo:", checkCommand(), approvalCommand(), diffCommand(), undoCommand(), hookCommand())
	addGroup(root, "Configure:", applyCommand(), getCommand(), describeCommand(), deleteCommand(), deviceCommand(),
		tokenCommand(), policyCommand())
	addGroup(root, "Operate:", serveCommand(), auditCommand(), eventsCommand(), backupCommand(), restoreCommand(),
		databaseCommand(), doctorCommand(), versionCommand())
	return root
}

// Main runs the command line args, and returns the status to exit with.
func Main(args []string) int {
	root := rootCommand()
	root.SetArgs(args)

	cmd, err := root.ExecuteContextC(context.Background())
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	status := foreground.Fail(err)
	path := cmd.CommandPath()
	switch {
	case path == "remit hook" || strings.HasPrefix(path, "remit hook "):
		return exitBlocked
	case cmd.Name() == "replay" || cmd.Name() == "shadow":
		return exitTrouble
	case path == "remit run" || path == "remit exec" || path == "remit check" || status > fault.ExitRefused:
		return status
	}
	return 1
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// parent returns a command that only holds others. A misspelt one is an error.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(children...)
	return cmd
}

func usage(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nusage: %s (see --help)", err, cmd.UseLine())
}

// takes accepts from low to high arguments.
func takes(low, high int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < low:
			return usage(cmd, errors.New("an argument is missing"))
		case len(args) > high:
			return usage(cmd, fmt.Errorf("unexpected argument %q", args[high]))
		}
		return nil
	}
}

// say writes one line of Remit's own.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "remit: "+plain.Line(fmt.Sprintf(format, args...)))
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: takes(0, 0),
		Run: func(*cobra.Command, []string) { fmt.Println("remit", version.String()) },
	}
}
