package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duration"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
)

func auditCommand() *cobra.Command {
	return parent("audit", "Read and verify the audit log", auditListCommand(), auditTrafficCommand(), auditAllowlistCommand(),
		auditExportCommand(), auditVerifyCommand())
}

// remoteOrLocal adapts a function that reads a named broker's log, or else that of this user's runs.
func remoteOrLocal(run clientFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if isRemote() {
			return remote(run)(cmd, args)
		}
		// With SIGPIPE an error and not sudden death, `| head` still lets the broker close.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		b, err := openLocal(cmd.Context(), string(broker.RuntimeNone), localRules{})
		if err != nil {
			return err
		}
		return cmp.Or(run(cmd.Context(), b.Client(), args), b.Close())
	}
}

func auditListCommand() *cobra.Command {
	var query client.AuditQuery
	var limit int
	var asJSON, follow bool
	cmd := &cobra.Command{
		Use:     "list [ID]",
		Short:   "List the latest records, oldest first",
		Example: "  remit audit list --verdict deny\n  remit audit list --conversation \"$thread\" --notable -f\n  remit audit list \"$decision\" --json",
		Args:    takes(0, 1),
		RunE: remoteOrLocal(func(ctx context.Context, c *client.Client, args []string) error {
			if limit < 1 {
				return errors.New("--limit must be at least 1; `remit audit export` prints everything")
			}
			query.ID = strings.Join(args, "")
			records := []client.AuditRecord{}
			for more := true; more; more = query.Cursor != "" && len(records) < limit {
				query.Limit = min(limit-len(records), 200)
				page, err := c.Audit(ctx, query)
				if err != nil {
					return err
				}
				records = append(records, page.Records...)
				query.Cursor = page.Next
			}
			if query.ID != "" && len(records) == 0 {
				return fmt.Errorf("there is no record %q", query.ID)
			}
			slices.Reverse(records)
			switch {
			case follow:
				return followAudit(ctx, c, query, records, asJSON)
			case asJSON:
				return printJSON(records)
			}
			t := newTable("TIME", "ID", "SCOPE", "BY", "KIND", "VERDICT", "WHAT")
			for _, r := range records {
				t.row(recordCells(r)...)
			}
			return t.flush()
		}),
	}
	set := cmd.Flags()
	auditFilterFlags(set, &query)
	set.BoolVar(&query.Notable, "notable", false, "leave out the allowed access decisions, of which each call makes one")
	set.IntVarP(&limit, "limit", "n", 50, "how many")
	set.BoolVarP(&follow, "follow", "f", false, "go on printing new records; with --json, one to a line")
	return jsonFlag(cmd, &asJSON)
}

func recordCells(r client.AuditRecord) []string {
	by, _, _ := strings.Cut(r.Principal, ":tok_")
	summary := r.Subject().Summary
	if r.Erased() {
		summary = "(erased)"
	}
	return []string{timeText(&r.Time), r.ID, r.Scope, by, r.Kind, string(r.Verdict), summary}
}

// followAudit prints some records, and then each later one.
func followAudit(ctx context.Context, c *client.Client, query client.AuditQuery, first []client.AuditRecord, asJSON bool) error {
	lastID := ""
	show := func(r client.AuditRecord) error {
		lastID = r.ID
		if asJSON {
			return json.NewEncoder(os.Stdout).Encode(r)
		}
		_, err := fmt.Println(plain.Line(strings.Join(recordCells(r), "  ")))
		return err
	}
	for _, r := range first {
		if err := show(r); err != nil {
			return err
		}
	}
	return c.FollowAudit(ctx, query, lastID, show)
}

func auditFilterFlags(set *pflag.FlagSet, query *client.AuditQuery) {
	auditSubjectFlags(set, query)
	set.StringVar(&query.Kind, "kind", "", "only this kind, such as decision, exec or decision.command")
	set.Var(oneOf(&query.Verdict, "allow", "deny", "ask"), "verdict", "only decisions with this verdict")
}

// auditSubjectFlags say whose records are meant, and from when.
func auditSubjectFlags(set *pflag.FlagSet, query *client.AuditQuery) {
	set.StringVar(&query.Scope, "scope", "", "only this scope and those beneath it")
	set.StringVar(&query.SessionID, "session", "", "only this session")
	set.StringVar(&query.Device, "device", "", "only this device, and the sessions that have used it")
	set.StringVar(&query.Conversation, "conversation", "", "only this conversation")
	set.StringVar(&query.Actor, "actor", "", "only what was done for this actor")
	set.StringVar(&query.Search, "search", "", "only records with this `TEXT` in their summary, command or intent, such as a host")
	set.Var(moment{&query.Since}, "since", "only from this time on, such as 2026-12-24, or from this long ago, such as 7d")
	set.Var(moment{&query.Until}, "until", "only before this time")
}

// moment is a flag that takes a time, or how long ago it was.
type moment struct{ at *time.Time }

func (moment) String() string { return "" }
func (moment) Type() string   { return "time" }

func (m moment) Set(text string) (err error) {
	if caveat := duration.Caveat(text); caveat != "" {
		say("warning: %s", caveat)
	}
	*m.at, err = audit.ParseTime(text, time.Local)
	return err
}

func auditExportCommand() *cobra.Command {
	var org string
	var since time.Time
	cmd := &cobra.Command{
		Use: "export", Short: "Print the whole log as JSON Lines, signed", Args: takes(0, 0),
		RunE: remoteOrLocal(func(ctx context.Context, c *client.Client, _ []string) error {
			lines, err := c.ExportAuditSince(ctx, org, since)
			if err != nil {
				return err
			}
			defer lines.Close()
			_, err = io.Copy(os.Stdout, lines)
			return err
		}),
	}
	cmd.Flags().StringVar(&org, "scope", "", "only this org")
	cmd.Flags().Var(moment{&since}, "since", "only from this time on, such as 2026-12-24, or from this long ago, such as 7d")
	return cmd
}

func auditVerifyCommand() *cobra.Command {
	var org string
	var expect []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify [EXPORT]",
		Short: "Check that no record was changed, removed or added",
		Long: `Check that no record was changed, removed or added, in the log or in an export.

Keep a printed head somewhere else, and pass it to --expect later: that also
catches a log that was cut short together with its signatures, or replaced.`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return remoteOrLocal(func(ctx context.Context, c *client.Client, _ []string) error {
					report, err := c.VerifyAudit(ctx, org, expect...)
					return printReport(report, err, asJSON)
				})(cmd, nil)
			}
			if org != "" {
				return usage(cmd, errors.New("an export is verified whole; give --scope to `remit audit export`"))
			}
			f, err := openInput(args[0])
			if err != nil {
				return err
			}
			defer f.Close()
			report, err := audit.VerifyExport(f, expect)
			return printReport(report, err, asJSON)
		},
	}
	cmd.Flags().StringVar(&org, "scope", "", "only this org")
	cmd.Flags().StringSliceVar(&expect, "expect", nil, "a `HASH` from an earlier run, which must still be there")
	return jsonFlag(cmd, &asJSON)
}

func printReport(report *client.AuditReport, err error, asJSON bool) error {
	if err := show(report, err, asJSON, func(t table, report *client.AuditReport) {
		t.row("ORG", "WRITER", "RECORDS", "ERASED", "HEAD")
		for _, chain := range report.Chains {
			t.row(cmp.Or(chain.Org, "(broker)"), fmt.Sprintf("%.12s", chain.Writer), strconv.FormatInt(chain.Records, 10),
				strconv.FormatInt(chain.Erased, 10), chain.Head)
		}
	}); err != nil {
		return err
	}
	if !report.OK {
		return errors.New("the audit log does not verify:\n" + strings.Join(report.Faults, "\n"))
	}
	for _, chain := range report.Chains {
		if chain.Skipped > 0 {
			say("the export leaves out the first %d records of a chain of %s", chain.Skipped, cmp.Or(chain.Org, "the broker"))
		}
	}
	say("the audit log verifies")
	return nil
}
