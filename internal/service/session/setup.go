package session

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/policies"
)

// A profile's setup runs in a session of its own, as an onStart would. So it is placed, reviewed, audited and taken
// over after a restart like any other work. The session is in the profile's scope, belongs to no chat, and takes no other
// work. Its disk then becomes the profile's prepared environment.

// setupConversation, with a profile's name after it, is the conversation of the sessions that run its setup. A
// conversation has one live session, so a setup never runs twice at once.
const setupConversation = "remit.setup/"

func setupChatOf(profile client.Ref) conversation {
	return conversation{scope.Scope(profile.Scope), setupConversation + profile.Name}
}

// IsSetup reports whether the sessions of a conversation run a profile's setup.
func IsSetup(conversation string) bool { return strings.HasPrefix(conversation, setupConversation) }

func isSetup(chat conversation) bool { return IsSetup(chat.name) }

func errOnlySetup(id string) error {
	problem := fault.New(client.CodeNotSupported, "session %s runs a profile's setup, and takes no other work", id)
	return fault.WithHint(problem, "Open a session from it, in order to look at its files.")
}

// beginSetup opens the session that runs a profile's setup, unless there is one.
func (s *Service) beginSetup(ctx context.Context, profile client.Ref) error {
	chat := setupChatOf(profile)
	unlock, err := s.lockConversation(ctx, chat, "")
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := s.store.SessionOf(ctx, chat.scope, chat.name); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	// It never acts as whoever happened to need it first. A member's own gets no more than they would.
	name := string(client.PrincipalPlatform)
	if member := chat.scope.Member(); member != "" {
		name = guard.Principal{Kind: client.PrincipalMember, Member: member}.String()
	}
	p := s.guard.Named(ctx, name, chat.scope.Org())
	if err := s.guard.Check(ctx, b, p, guard.Request{Action: policies.SessionOpen, Scope: chat.scope}); err != nil {
		return err
	}
	req := client.SessionRequest{Profile: profile.Name, Persistent: new(false)}
	_, err = s.open(ctx, b, p, chat, Request{SessionRequest: req}, nil)
	if _, elsewhere := errors.AsType[elsewhereError](err); elsewhere {
		return fault.New(client.CodeDiskUnavailable, "the template of profile %s is at another replica, and there is no bucket", profile.Name)
	}
	if errors.Is(err, store.ErrDuplicate) { // another replica was first
		return nil
	}
	return err
}

// placeSetup turns the placement of a profile's session into that of the session that runs its setup.
func placeSetup(placement *store.Placement, profile client.Profile, template *source) error {
	if len(profile.Setup) == 0 {
		return errNoSetup(profile.Name)
	}
	placement.Profile.OnStart = nil
	placement.Profile.Mounts = nil // what it wrote there would be no part of the result, and what it read is not its own
	placement.Asked.Recipe = recipeOf(profile, template)
	return nil
}

func errNoSetup(profile string) error {
	return fault.WithHint(fault.New(client.CodeNotFound, "profile %s has no setup", profile), "List its commands under setup.")
}

// recipeOf returns a digest of all that a profile's prepared environment depends on. template may be nil.
func recipeOf(profile client.Profile, template *source) string {
	recipe := struct {
		Image, Template string
		Setup           []string
		Env             map[string]string
		Disk            client.Size
		Root            bool `json:",omitempty"`
	}{Image: profile.Image, Setup: profile.Setup, Env: profile.Env, Disk: profile.Limits.Disk, Root: profile.Root}
	if template != nil {
		recipe.Template = template.id
	}
	text, _ := json.Marshal(recipe) // it has only plain values
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// Setup returns the commands of the setup, if this session runs them. On a broker that lives for one job, each does.
func (st Start) Setup() []string {
	if st.IsSetup() || st.service.disks == nil {
		return st.Profile.Setup
	}
	return nil
}

// FinishSetup ends a session whose setup has failed, or that was only for that. If no command has failed, its files become
// the profile's prepared environment first.
func (st Start) FinishSetup(ctx context.Context, failure *client.Problem) {
	ses := st.session
	if failure == nil && !st.IsSetup() { // it has done the setup for itself, and goes on
		return
	}
	end := store.Ending{Reason: client.EndPrepared}
	if failure == nil {
		st.Running("saving its files")
		if err := st.keepEnvironment(ctx); err != nil {
			failure = setupFailed(st.Profile.Name, err)
		}
	}
	if ctx.Err() != nil { // the next broker finishes it
		return
	}
	if failure != nil {
		end = endingWith(failure)
	}
	ses.act(ctx, func(b *audit.Batch) error { return ses.end(ctx, b, audit.Broker, end) })
}

// setupFailed returns the problem of a setup that could not begin, or whose files could not be kept.
func setupFailed(profile string, cause error) *client.Problem {
	why := fault.From(cause)
	if why.Code == client.CodeSetupFailed {
		return why
	}
	problem := fault.New(client.CodeSetupFailed, "the setup of profile %s failed: %s [%s]", profile, why.Detail, why.Code)
	problem.DecisionID = why.DecisionID
	return fault.WithHint(problem, why.Hint)
}

func (st Start) keepEnvironment(ctx context.Context) error {
	s := st.service
	if err := st.takeSnapshot(ctx); err != nil {
		return err
	}
	copied, err := st.session.copySide(ctx, client.SideExec)
	if err != nil {
		return err
	}
	defer copied.Close(ctx)
	if err := st.checkNoPlaceholder(ctx, copied); err != nil {
		return err
	}
	row := &copied.Row
	row.Scope = st.Scope
	row.Template = store.EnvironmentPrefix + st.Profile.Name
	row.Origin = &store.Origin{SessionID: st.ID, Profile: st.Profile, By: st.By, Recipe: st.placement.Asked.Recipe}
	earlier, _ := s.environmentOf(ctx, st.Profile.Ref)

	b := s.audit.Begin()
	defer b.Close(ctx)
	b.Note(st.entry("setup.prepared", audit.Broker, "profile "+st.Profile.Name))
	const replace = true
	if err := s.storeTemplate(ctx, b, copied, replace); err != nil {
		return err
	}
	s.disks.Settle(ctx, row.ID)
	if earlier.ID != "" {
		s.sandboxes.Forget(earlier.ID)
	}
	s.sandboxes.Expect(specOf(st.Profile, client.SideExec), row.ID)
	return nil
}

// takeSnapshot puts undo's first snapshot into the environment, so that no session has to read every file for it.
func (st Start) takeSnapshot(ctx context.Context) error {
	b := st.service.audit.Begin()
	defer b.Close(ctx)
	work, err := st.Join(ctx, b, st.service.guard.Named(ctx, st.By, st.Scope.Org()))
	if err != nil {
		return err
	}
	defer work.Done()
	_, err = work.Inspect(ctx, devicelink.Inspect{Watch: &devicelink.Watch{ID: st.ID}})
	return CallError(ctx, err)
}

// checkNoPlaceholder refuses files that would fail in each session, since a placeholder works only in its own.
func (st Start) checkNoPlaceholder(ctx context.Context, copied *disk.Copy) error {
	placeholders, err := st.session.gate.Placeholders(ctx)
	if err != nil {
		return err
	}
	path, err := copied.Search(ctx, placeholders)
	if path == "" {
		return err
	}
	problem := fault.New(client.CodeSetupFailed, "the setup of profile %s left a connector's placeholder in %.500q", st.Profile.Name, path)
	return fault.WithHint(problem, "Each session has placeholders of its own. Have the file name the variable, or write it in onStart.")
}
