package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// withSettings completes a command that works on what a broker has stored, and not through its API.
func withSettings(
	cmd *cobra.Command, run func(cfg broker.Config, args []string) (*client.AuditReport, error),
) *serveSettings {
	var flags serveSettings
	var configFile string
	cmd.Flags().StringVar(&configFile, "config", "", "the broker's settings `FILE`")
	cmd.Flags().StringVar(&flags.DataDir, "data-dir", "",
		"the broker's data folder `DIR` (default ~/.local/state/remit/broker)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that it still clears up
		file, err := readSettings(configFile)
		if err != nil {
			return err
		}
		cfg, err := flags.over(file)
		if err != nil {
			return err
		}
		report, err := run(cfg, args)
		if err == nil && !report.OK {
			return errors.New("that is done, but the audit log in it does not verify:\n" + strings.Join(report.Faults, "\n"))
		}
		return err
	}
	return &flags
}

func onDataDir(
	cmd *cobra.Command, run func(cmd *cobra.Command, dir, file string) (*client.AuditReport, error),
) *cobra.Command {
	cmd.Args = takes(1, 1)
	withSettings(cmd, func(cfg broker.Config, args []string) (*client.AuditReport, error) {
		return run(cmd, cfg.DataDir, args[0])
	})
	return cmd
}

func backupCommand() *cobra.Command {
	return onDataDir(&cobra.Command{
		Use:     "backup FILE",
		Short:   "Back up a broker's data folder, while it runs",
		Long:    "Back up a broker's data folder, while it runs. Run it on the broker's host, as its user. The file, or with - stdout, holds every stored secret with its key. It leaves out the sessions' files and the templates.",
		Example: "  remit backup --config /etc/remit/remit.yaml remit.backup\n  remit backup - | age -r \"$recipient\" >remit.backup.age",
	}, func(cmd *cobra.Command, dir, file string) (report *client.AuditReport, err error) {
		if file == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
			return nil, errors.New("stdout is a terminal; name a file, or use a pipe")
		}
		say("a backup leaves out the sessions' files and the templates; the manual's guide to lasting work says how to keep those")
		if file == "-" {
			return broker.Backup(cmd.Context(), dir, os.Stdout)
		}
		from, into := io.Pipe()
		written := make(chan error, 1)
		go func() {
			err := tree.WriteFile(file, 0o600, from)
			from.CloseWithError(err)
			written <- err
		}()
		report, err = broker.Backup(cmd.Context(), dir, into)
		into.CloseWithError(err)
		err = cmp.Or(err, <-written)
		if err == nil {
			say("wrote %s, which holds every stored secret with its key", file)
		}
		return report, err
	})
}

func restoreCommand() *cobra.Command {
	return onDataDir(&cobra.Command{
		Use:   "restore FILE",
		Short: "Make a data folder from a backup",
		Long:  "Make a data folder, which must be missing or empty, from a backup. What was under way is ended, and no command runs again.",
	}, func(cmd *cobra.Command, dir, file string) (*client.AuditReport, error) {
		f, err := openInput(file)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		done, err := broker.Restore(cmd.Context(), f, dir)
		if err != nil {
			return nil, fmt.Errorf("%s was not restored: %w", file, err)
		}
		sayRestored(dir, done)
		return done.Audit, nil
	})
}

func sayRestored(what string, done *broker.Restored) {
	say("restored %s as of %s; ended %s, %s and %s", what, timeText(&done.TakenAt),
		plain.Count(done.Sessions, "session"), plain.Count(done.Execs, "command"), plain.Count(done.Approvals, "approval"))
	if done.Disks > 0 {
		say("lost %s of sessions and templates, as a backup holds none", plain.Count(done.Disks, "disk"))
	}
	say("tokens, devices and members that were revoked or deleted since then are back: revoke them again")
}
