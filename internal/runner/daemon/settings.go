//go:build linux || darwin

package daemon

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// Settings are the owner's. No broker changes them.
type Settings struct {
	Paused bool `json:"paused"`
	// Scopes are those that may work here, with all beneath them. Nil accepts any.
	Scopes []string `json:"scopes"`
	// Triggers are what may start that work. Nil accepts any.
	Triggers  []string  `json:"triggers"`
	KeepAwake KeepAwake `json:"keepAwake"`
	Updates   bool      `json:"updates"`
	// SnapshotLimit is how much room the copies for undo may take.
	SnapshotLimit client.Size `json:"snapshotLimit"`
	// Confinement is nil for none. A runner that does not know this field or the next pauses when it finds one.
	Confinement *devicelink.Confinement `json:"confinement,omitempty"`
	Ask         Ask                     `json:"ask,omitempty"`
}

// KeepAwake says when the computer is kept from sleeping.
type KeepAwake string

// The choices.
const (
	Never    KeepAwake = "never"
	WhenBusy KeepAwake = "when-busy"
	Always   KeepAwake = "always"
)

// Settings returns the owner's settings.
func (s State) Settings() (Settings, error) {
	settings := Settings{KeepAwake: WhenBusy, Updates: true, SnapshotLimit: snapshot.DefaultLimit}
	if err := load(s, settingsFile, &settings); err != nil {
		return settings, err
	}
	return settings, settings.check()
}

// Configure stores settings, and returns once a runner that is running has acted on them.
func (s State) Configure(settings Settings) error {
	if err := settings.check(); err != nil {
		return err
	}
	before, _ := s.Settings()
	if c := settings.Confinement; c != nil && !reflect.DeepEqual(c, before.Confinement) {
		if _, err := s.tryConfinement(LocalComputer(), *c); err != nil {
			return err
		}
	}
	if err := save(s, settingsFile, settings); err != nil {
		return err
	}
	_, err := s.ask()
	return err
}

// Pause pauses the runner, or resumes it. If a pause cannot be stored, as on a full disk, the runner
// is stopped instead.
func (s State) Pause(paused bool) error {
	if _, err := s.enrolled(); err != nil {
		return err
	}
	settings, err := s.Settings()
	settings.Paused = paused
	if err == nil {
		err = s.Configure(settings)
	}
	if err != nil && paused && s.stop() == nil {
		return fmt.Errorf("the runner is stopped, with all that it ran, but only until it is next started: %w", err)
	}
	return err
}

func (s Settings) check() error {
	for _, name := range s.Scopes {
		if _, err := scope.Parse(name); err != nil {
			return err
		}
	}
	for _, trigger := range s.Triggers {
		if !slices.Contains([]string{"message", "webhook", "event", "schedule"}, trigger) {
			return fmt.Errorf("%.80q is not a trigger; use message, webhook, event or schedule", trigger)
		}
	}
	if !slices.Contains([]KeepAwake{Never, WhenBusy, Always}, s.KeepAwake) {
		return fmt.Errorf("%.80q is not a time to keep awake; use never, when-busy or always", s.KeepAwake)
	}
	if !slices.Contains([]Ask{AskNever, AskIrreversible, AskAlways}, s.Ask) {
		return fmt.Errorf("%.80q is not a time to ask; use never, irreversible or always", s.Ask)
	}
	if s.Confinement != nil {
		return confinement.CheckForm(*s.Confinement)
	}
	return nil
}

// refusal returns why the owner does not accept a caller, or nil.
func (s Settings) refusal(caller devicelink.Caller) *devicelink.Error {
	in := scope.Scope(caller.Scope)
	listed := slices.ContainsFunc(s.Scopes, func(name string) bool {
		direct, allMembers := strings.CutSuffix(name, "*")
		return scope.Scope(name).Contains(in) || (allMembers && strings.HasPrefix(caller.Scope, direct))
	})
	switch {
	case s.Scopes != nil && !listed:
		return &devicelink.Error{
			Kind:    devicelink.KindRefused,
			Message: "the device's owner does not accept work from " + caller.Scope,
		}
	case s.Triggers != nil && !slices.Contains(s.Triggers, caller.Trigger):
		return &devicelink.Error{
			Kind:    devicelink.KindRefused,
			Message: "the device's owner does not accept work that is started by " + caller.Trigger,
		}
	}
	return nil
}
