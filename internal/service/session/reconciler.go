package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// SetupReconciler keeps the prepared environments in step with their profiles. It is used by one goroutine.
type SetupReconciler struct {
	service *Service
	// refusedAt holds, by profile and recipe, when a setup could not begin. That leaves no session to tell of it.
	refusedAt map[string]time.Time
}

// NewSetupReconciler returns a reconciler.
func (s *Service) NewSetupReconciler() *SetupReconciler {
	return &SetupReconciler{s, map[string]time.Time{}}
}

// Reconcile begins the setups that are due, and deletes the environments of profiles that no longer have one.
func (r *SetupReconciler) Reconcile(ctx context.Context) error {
	s := r.service
	maps.DeleteFunc(r.refusedAt, func(_ string, at time.Time) bool { return time.Since(at) > retryRefusedAfter })
	// The environments are read first, so that a new one is never taken for one without a profile.
	orphans, err := s.store.Environments(ctx)
	if err != nil {
		return err
	}
	profiles, err := s.store.ProfilesThatMayHaveSetup(ctx)
	if err != nil {
		return err
	}
	var all []setupStatus
	for _, profile := range profiles {
		status, err := s.statusOf(ctx, profile.Ref)
		if client.CodeOf(err) == client.CodeNotFound {
			continue
		}
		if err != nil {
			return err
		}
		orphans = slices.DeleteFunc(orphans, func(d store.Disk) bool { return d.ID == status.environment.ID })
		all = append(all, status)
	}
	failures := r.beginDue(ctx, all)
	for _, orphan := range orphans {
		failures = errors.Join(failures, s.deleteEnvironment(ctx, orphan))
	}
	return failures
}

// beginDue runs one setup at a time in each scope, so that a scope's many profiles do not take all its org's session slots.
func (r *SetupReconciler) beginDue(ctx context.Context, all []setupStatus) (failures error) {
	isBusy := map[string]bool{}
	for _, status := range all {
		if status.state() == client.SetupRunning {
			isBusy[status.profile.Scope] = true
		}
	}
	for _, status := range all {
		profile := status.profile.Ref
		key := fmt.Sprint(profile, status.recipe)
		if _, refused := r.refusedAt[key]; refused || isBusy[profile.Scope] || !status.isDue() {
			continue
		}
		isBusy[profile.Scope] = true
		if err := r.service.beginSetup(ctx, profile); err != nil {
			r.refusedAt[key] = time.Now()
			failures = errors.Join(failures, fmt.Errorf("profile %s of %s: %w", profile.Name, profile.Scope, err))
		}
	}
	return failures
}

func (s *Service) deleteEnvironment(ctx context.Context, row store.Disk) error {
	b := s.audit.Begin()
	defer b.Close(ctx)
	b.Note(audit.Entry{Kind: "setup.deleted", Principal: audit.Broker, Scope: row.Scope, Summary: "profile " + row.Origin.Profile.Name})
	var deleted []store.Disk
	err := b.Commit(ctx, func(tx store.Tx) (err error) {
		deleted, err = tx.DeleteDisk(ctx, row)
		return err
	})
	if err == nil {
		s.sandboxes.Forget(row.ID)
		s.collect(ctx, deleted)
	}
	return err
}
