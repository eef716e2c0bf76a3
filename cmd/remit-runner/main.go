//go:build linux || darwin

// Command remit-runner starts processes for a broker. It is the first process of every sandbox, and
// the daemon on every device.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/remit-exec/remit/internal/cli/agentcli"
	"github.com/remit-exec/remit/internal/cli/ownercli"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner/process"
)

const usage = `remit-runner starts processes for a Remit broker.

` + ownercli.Usage + `
On a session's agent side:
  remit-runner exec [flags] -- ARGV...     run a command on the exec side
  $SHELL -c TEXT                           the same, in paired and device mode
  remit-runner mcp                         offer the exec side as MCP tools, on stdio

  remit-runner version
`

func main() {
	if filepath.Base(os.Args[0]) == filepath.Base(layout.Shim) {
		os.Exit(agentcli.Shell(os.Args[1:]))
	}
	if filepath.Base(os.Args[0]) == layout.Sudo && sudoCommand != nil {
		os.Exit(sudoCommand(os.Args[1:]))
	}
	command := "help"
	args := []string(nil)
	if len(os.Args) > 1 {
		command = os.Args[1]
		args = os.Args[2:]
	}
	var err error
	switch {
	case command == "exec":
		os.Exit(agentcli.Exec(args))
	case command == "mcp" && len(args) == 0:
		err = agentcli.MCP()
	case sandboxCommands[command] != nil:
		err = sandboxCommands[command](args)
	case command == process.KeepCommand && len(args) == 1:
		err = process.Keep(args[0])
	case ownercli.Has(command):
		err = ownercli.Main(command, args)
	case command == "version" && slices.Contains(args, layout.CopyImageFlag) && copyImageFiles != nil:
		err = copyImageFiles()
	case command == "version" || command == "--version":
		fmt.Println("remit-runner", version.String())
	case command == "help" || command == "-h" || command == "--help":
		fmt.Print(usage)
	default:
		err = fmt.Errorf("unknown command %q\n\n%s", command, usage)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "remit-runner:", plain.Lines(err.Error(), ""))
		os.Exit(1)
	}
}
