package cli

import (
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
)

const databaseUsage = "the `URL` of a PostgreSQL database (default $" + envDatabase + ")"

func databaseCommand() *cobra.Command {
	return parent("database", "Move a broker to PostgreSQL, or settle a restored database",
		onDatabase(&cobra.Command{
			Use:     "import",
			Short:   "Move a stopped broker's SQLite database into a new PostgreSQL one",
			Long:    "Move a stopped broker's SQLite database into a new PostgreSQL one, whole or not at all. Live sessions go on, if the broker is started again within their lease.",
			Example: "  remit database import --data-dir /var/lib/remit --database postgres://remit@db.example.com/remit",
		}, func(cmd *cobra.Command, cfg broker.Config) (*client.AuditReport, error) {
			done, err := broker.ImportDatabase(cmd.Context(), cfg)
			if err != nil {
				return nil, err
			}
			for _, table := range slices.Sorted(maps.Keys(done.Rows)) {
				say("%9d  %s", done.Rows[table], table)
			}
			say("start the broker with that database; other replicas need a copy of the three .key files in %s", cfg.DataDir)
			return done.Audit, nil
		}),
		onDatabase(&cobra.Command{
			Use:   "settle",
			Short: "End what was under way in a PostgreSQL database that has been restored",
			Long:  "End what was under way in a PostgreSQL database that has been restored, or has lost commits, so that no command runs again. Run it before any replica starts.",
		}, func(cmd *cobra.Command, cfg broker.Config) (*client.AuditReport, error) {
			done, err := broker.SettleDatabase(cmd.Context(), cfg)
			if err != nil {
				return nil, err
			}
			sayRestored("the database", done)
			return done.Audit, nil
		}))
}

func onDatabase(cmd *cobra.Command, run func(*cobra.Command, broker.Config) (*client.AuditReport, error)) *cobra.Command {
	flags := withSettings(cmd, func(cfg broker.Config, _ []string) (*client.AuditReport, error) {
		if cfg.Database == "" {
			return nil, errors.New("name the database with --database, " + envDatabase + " or the settings file")
		}
		return run(cmd, cfg)
	})
	cmd.Args = takes(0, 0)
	cmd.Flags().StringVar(&flags.Database, "database", "", databaseUsage)
	return cmd
}
