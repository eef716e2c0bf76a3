//go:build linux || darwin

package ownercli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/runner/daemon"
)

func pause(paused bool) func(daemon.State) error {
	return func(s daemon.State) error {
		err := s.Pause(paused)
		if err == nil && paused {
			say("paused: nothing runs here until `remit-runner resume`")
		} else if err == nil {
			say("resumed")
		}
		return err
	}
}

func config(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	scopes := set.StringSlice("scopes", nil,
		"accept only these `SCOPES` and those beneath them, such as acme/eng,acme/@member-1; or '*'")
	triggers := set.StringSlice("triggers", nil,
		"accept only these `TRIGGERS` of message, webhook, event and schedule; or '*'")
	awake := set.String("keep-awake", "", "keep the computer awake `WHEN`: never, when-busy or always")
	updates := set.String("updates", "", "take the runner that the broker offers: `on` or off")
	limit := set.String("snapshot-limit", "", "let the copies for undo take up to `SIZE`, such as 2Gi")
	limits := addLimitFlags(set)
	change := func(settings *daemon.Settings) error {
		if err := limits.apply(settings); err != nil {
			return err
		}
		if set.Changed("snapshot-limit") {
			if err := settings.SnapshotLimit.UnmarshalText([]byte(*limit)); err != nil {
				return err
			}
		}
		if set.Changed("scopes") {
			settings.Scopes = accepted(*scopes, strings.TrimSpace)
		}
		if set.Changed("triggers") {
			settings.Triggers = accepted(*triggers, func(word string) string {
				return strings.ToLower(strings.TrimSpace(word))
			})
		}
		if set.Changed("keep-awake") {
			settings.KeepAwake = daemon.KeepAwake(strings.ToLower(*awake))
		}
		if on, known := map[string]bool{"on": true, "off": false}[strings.ToLower(*updates)]; known {
			settings.Updates = on
		} else if set.Changed("updates") {
			return fmt.Errorf("--updates takes on or off, not %q", *updates)
		}
		return nil
	}
	return func(_ context.Context, s daemon.State) error {
		if set.NFlag() > 0 {
			if err := configure(s, change); err != nil {
				return err
			}
		}
		settings, err := s.Settings()
		if err != nil {
			return err
		}
		return printFields(settingsFields(settings))
	}
}

// accepted returns nil for any, and an empty list for none.
func accepted(words []string, tidy func(string) string) []string {
	if len(words) == 1 && words[0] == "*" {
		return nil
	}
	list := []string{}
	for _, word := range words {
		list = append(list, tidy(word))
	}
	return list
}
