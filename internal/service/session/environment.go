package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// A prepared environment is the disk that a profile's setup has left. The profile's new sessions start with a copy.

const (
	// retrySetupAfter is how long a failure stands before a session that needs the environment has the setup run again.
	retrySetupAfter = time.Minute
	// retryRefusedAfter is how long the broker, by itself, leaves a setup that could not begin, or that was interrupted.
	retryRefusedAfter = 10 * time.Minute
)

func (r Ref) startsFromEnvironment() bool {
	hasProfilesImage := r.placement.SDK.Launch.Image == ""
	return len(r.Profile.Setup) > 0 && r.hasDisks() && r.placement.Asked.From == "" && hasProfilesImage && !isSetup(r.chat)
}

func (s *Service) environmentOf(ctx context.Context, profile client.Ref) (store.Disk, error) {
	return s.store.Template(ctx, scope.Scope(profile.Scope), store.EnvironmentPrefix+profile.Name)
}

// environmentHere returns the id of a profile's prepared environment, or "" if a new session must wait for one. It returns
// an [elsewhereError] if only another replica has that, or will.
func (s *Service) environmentHere(ctx context.Context, profile client.Ref) (string, error) {
	if environment, err := s.environmentOf(ctx, profile); err == nil {
		return environment.ID, s.checkIsHere(ctx, &source{id: environment.ID})
	}
	chat := setupChatOf(profile)
	if run, err := s.store.SessionOf(ctx, chat.scope, chat.name); err == nil && s.disks.StaysAtSite() {
		return "", s.checkIsHere(ctx, &source{id: run.ID})
	}
	return "", nil
}

// setupStatus is what is stored of a profile's setup. A part that does not exist has no ID.
type setupStatus struct {
	profile client.Profile
	// recipe is that of the profile as it is now.
	recipe      string
	lastRun     store.Session
	environment store.Disk
}

func (s *Service) statusOf(ctx context.Context, ref client.Ref) (status setupStatus, _ error) {
	chat := setupChatOf(ref)
	terms, err := s.catalog.Terms(ctx, chat.scope, ref.Name)
	if err != nil {
		return status, err
	}
	status.profile = terms.Profile
	if len(terms.Profile.Setup) == 0 || terms.Profile.Ref != ref {
		return status, errNoSetup(ref.Name)
	}
	// A run stores its environment before it ends, so reading in this order misses none.
	status.lastRun, err = s.store.LastSessionOf(ctx, chat.scope, chat.name)
	if err == nil || errors.Is(err, store.ErrNotFound) {
		status.environment, err = s.environmentOf(ctx, ref)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return status, err
	}
	var template *source
	if name := terms.Profile.Template; name != "" {
		template, _ = s.templateAsSource(ctx, chat.scope, name) // if it is missing, the next run says so
	}
	status.recipe = recipeOf(terms.Profile, template)
	return status, nil
}

func (st setupStatus) state() client.SetupState {
	run := st.lastRun
	isOver := run.End.Ended()
	switch {
	case run.ID != "" && !isOver:
		return client.SetupRunning
	case isOver && run.End.Reason != client.EndPrepared && run.Placement.Asked.Recipe == st.recipe:
		return client.SetupFailed
	case st.environment.ID != "" && st.environment.Origin.Recipe == st.recipe:
		return client.SetupReady
	}
	return client.SetupDue
}

// isDue reports whether the broker is to run the setup by itself. It does not repeat a command that has failed, nor a run
// that somebody has ended.
func (st setupStatus) isDue() bool {
	end := st.lastRun.End
	wasInterrupted := end.Reason != client.CodeSetupFailed && end.Reason != client.EndRequested
	mayRetry := st.state() == client.SetupFailed && wasInterrupted && time.Since(end.At) > retryRefusedAfter
	return mayRetry || st.state() == client.SetupDue
}

// outdatedWarnings tells a new session if its environment is not what the profile's setup would make today.
func (s *Service) outdatedWarnings(ctx context.Context, profile client.Ref) []client.Warning {
	status, err := s.statusOf(ctx, profile)
	if err != nil || status.environment.ID == "" || status.environment.Origin.Recipe == status.recipe {
		return nil
	}
	return []client.Warning{{
		Code:    "environment_outdated",
		Message: fmt.Sprintf("its files are from an earlier setup of profile %s, since today's is %s", profile.Name, status.state()),
	}}
}

func (st setupStatus) failure() *client.Problem {
	return setupFailed(st.profile.Name, cmp.Or(st.lastRun.End.Problem, goneProblem(st.lastRun)))
}

// awaitEnvironment returns the id of the prepared environment of the session's profile. If there is none, it has the setup
// run, and waits for that.
func (ses *session) awaitEnvironment(ctx context.Context, progress func(string)) (string, error) {
	s, profile := ses.service, ses.Profile.Ref
	failuresCountFrom := store.Now().Add(-retrySetupAfter)
	for retry := backoff.New(20*time.Millisecond, 500*time.Millisecond); ctx.Err() == nil; retry.Wait(ctx) {
		status, err := s.statusOf(ctx, profile)
		switch state := status.state(); {
		case err != nil:
		case status.environment.ID != "":
			return status.environment.ID, nil
		case state == client.SetupRunning:
			progress(strings.TrimSuffix("waiting for the profile's setup: "+s.progressOf(ctx, status.lastRun), ": "))
		case state == client.SetupFailed && status.lastRun.End.At.After(failuresCountFrom):
			return "", status.failure()
		default:
			err = s.beginSetup(ctx, profile)
		}
		if err != nil && ctx.Err() == nil {
			return "", setupFailed(profile.Name, err)
		}
	}
	return "", context.Cause(ctx)
}

func (s *Service) progressOf(ctx context.Context, run store.Session) string {
	if ses, isHere := s.held(run.ID); isHere {
		return ses.view(ctx).Progress
	}
	views := []client.Session{{ID: run.ID}}
	s.completeViews(ctx, views)
	return views[0].Progress
}

// Setup returns the state of the setup of the profile that a name means in a scope.
func (s *Service) Setup(ctx context.Context, p guard.Principal, in, name string) (*client.Setup, error) {
	profile, err := s.authorizeSetup(ctx, p, policies.SetupRead, in, name)
	if err != nil {
		return nil, err
	}
	return s.setupView(ctx, profile)
}

// RunSetup begins to run a profile's setup again, unless it is running.
func (s *Service) RunSetup(ctx context.Context, p guard.Principal, in, name string) (*client.Setup, error) {
	profile, err := s.authorizeSetup(ctx, p, policies.SetupRun, in, name)
	if err == nil {
		err = s.beginSetup(ctx, profile)
	}
	if err != nil {
		return nil, err
	}
	return s.setupView(ctx, profile)
}

// authorizeSetup decides an action in the scope that owns the profile, since that is where its setup runs.
func (s *Service) authorizeSetup(ctx context.Context, p guard.Principal, action policies.Action, in, name string) (client.Ref, error) {
	chat, err := s.resolveConversation(ctx, p, cmp.Or(in, string(p.Home())), "")
	if err != nil {
		return client.Ref{}, err
	}
	// This comes first, or the answer would say which profiles a scope has.
	if err := s.guard.Authorize(ctx, p, guard.Request{Action: action, Scope: chat.scope, Target: name}); err != nil {
		return client.Ref{}, err
	}
	terms, err := s.catalog.Terms(ctx, chat.scope, name)
	owner := scope.Scope(terms.Profile.Scope)
	switch {
	case err != nil:
		return client.Ref{}, err
	case s.disks == nil || len(terms.Profile.Setup) == 0:
		return client.Ref{}, errNoSetup(name)
	case owner != chat.scope && action == policies.SetupRun:
		err = s.guard.Authorize(ctx, p, guard.Request{Action: action, Scope: owner, Target: name})
	}
	return terms.Profile.Ref, err
}

func (s *Service) setupView(ctx context.Context, profile client.Ref) (*client.Setup, error) {
	status, err := s.statusOf(ctx, profile)
	if err != nil {
		return nil, err
	}
	view := &client.Setup{Profile: profile.Name, Scope: profile.Scope, State: status.state(), SessionID: status.lastRun.ID}
	if view.State == client.SetupRunning {
		view.Progress = s.progressOf(ctx, status.lastRun)
	}
	if view.State == client.SetupFailed {
		view.Error = status.failure()
	}
	if environment := status.environment; environment.ID != "" {
		view.PreparedAt = &environment.CreatedAt
		view.Bytes = environment.Bytes
	}
	return view, nil
}
