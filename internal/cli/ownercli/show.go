//go:build linux || darwin

package ownercli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner/daemon"
)

func printFields(fields [][2]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, field := range fields {
		if field[1] != "" {
			fmt.Fprintf(w, "%s:\t%s\n", field[0], plain.Line(field[1]))
		}
	}
	return w.Flush()
}

func settingsFields(s daemon.Settings) [][2]string {
	list := func(words []string) string {
		if words == nil {
			return "any"
		}
		return cmp.Or(strings.Join(words, ", "), "none")
	}
	return append(describeConfinement(s.Confinement), [][2]string{
		{"Ask", cmp.Or(string(s.Ask), "never")},
		{"Scopes", list(s.Scopes)},
		{"Triggers", list(s.Triggers)},
		{"Keep awake", string(s.KeepAwake)},
		{"Updates", plain.OnOff(s.Updates)},
		{"Snapshot limit", s.SnapshotLimit.String()},
	}...)
}

func status(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	asJSON := set.Bool("json", false, "print JSON")
	return func(_ context.Context, s daemon.State) error {
		now, err := s.Status()
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(now)
		}
		work := "idle"
		if now.Commands > 0 {
			work = fmt.Sprintf("busy, with %d running", now.Commands)
		}
		waiting := ""
		if n := len(now.Questions); n > 0 {
			waiting = plain.Count(n, "question") + "; see `remit-runner approve`"
		}
		return printFields(append([][2]string{
			{"Device", now.Device + " in " + now.Scope},
			{"Broker", now.Broker},
			{"State", now.State},
			{"Detail", now.Detail},
			{"Commands", work},
			{"Waiting for you", waiting},
			{"Sessions", fmt.Sprint(now.Sessions)},
			{"Update", now.Update},
			{"Sleep", now.Awake},
		}, settingsFields(now.Settings)...))
	}
}
