//go:build linux || darwin

package ownercli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner/daemon"
)

// followEvery is how often a log that is followed is read again.
const followEvery = 200 * time.Millisecond

func log(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	asJSON := set.Bool("json", false, "print one JSON object to a line")
	last := set.IntP("last", "n", 100, "print only the last `N` entries, or with 0 all")
	follow := set.BoolP("follow", "f", false, "go on printing what happens, until Ctrl-C")
	return func(_ context.Context, s daemon.State) error {
		log := s.Log()
		var entries []daemon.Entry
		err := log.ReadNew(func(entry daemon.Entry) {
			entries = append(entries, entry)
			if *last > 0 && len(entries) > *last {
				entries = entries[1:]
			}
		})
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		show := func(e daemon.Entry) { _ = json.NewEncoder(table).Encode(e) }
		if !*asJSON {
			fmt.Fprintln(table, "TIME\tCHAT\tBY\tSESSION\tWHAT")
			show = func(e daemon.Entry) {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", e.Time.Local().Format(time.DateTime),
					plain.Line(chatOf(e)), plain.Line(byOf(e)), plain.Line(e.SessionID), plain.Line(whatOf(e)))
			}
		}
		for _, e := range entries {
			show(e)
		}
		for {
			if err := table.Flush(); err != nil || !*follow {
				return err
			}
			time.Sleep(followEvery)
			if err := log.ReadNew(show); err != nil {
				return err
			}
		}
	}
}

func chatOf(e daemon.Entry) string { return strings.TrimSpace(e.Scope + " " + e.Conversation) }

func byOf(e daemon.Entry) string { return strings.TrimSpace(e.Trigger + " " + e.Actor) }

func whatOf(e daemon.Entry) string {
	what := strings.TrimSpace(e.Action + " " + e.What)
	if e.Status != nil {
		what = fmt.Sprintf("status %d from %s", *e.Status, e.What)
	} else if e.Dir != "" && e.Dir != "." {
		what = fmt.Sprintf("in %s, %s", e.Dir, what)
	}
	if e.Stdin != "" {
		what += ", with the input " + e.Stdin
	}
	if e.Why != "" {
		what += " (" + e.Why + ")"
	}
	return what
}
