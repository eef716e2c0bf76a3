package files

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/policies"
)

var uses = map[devicelink.FileOp]policies.FileUse{
	devicelink.OpStat:         {Action: policies.ActionList},
	devicelink.OpList:         {Action: policies.ActionList},
	devicelink.OpRead:         {Action: policies.ActionRead},
	devicelink.OpReadArchive:  {Action: policies.ActionRead, Recursive: true},
	devicelink.OpWrite:        {Action: policies.ActionWrite},
	devicelink.OpWriteArchive: {Action: policies.ActionWrite, Recursive: true},
	devicelink.OpMakeDir:      {Action: policies.ActionWrite},
	// Under another name, no rule would know a secret.
	devicelink.OpMove:      {Action: policies.ActionRead, Recursive: true},
	devicelink.OpWatch:     {Action: policies.ActionList},
	devicelink.OpWatchAll:  {Action: policies.ActionList, Recursive: true},
	devicelink.OpRemove:    {Action: policies.ActionRemove},
	devicelink.OpRemoveAll: {Action: policies.ActionRemove, Recursive: true},
}

// maxNamed is how many of a folder's files a decision names.
const maxNamed = 20

// reviewed is a call that remit.file has allowed.
type reviewed struct {
	*Service
	at review.Origin
	op devicelink.FileOp
	// paths are the call's own, and where that leads.
	paths   []string
	granted bool
	// leaveOut is what a download lacks. With skipWithheld, the review adds the files that policy withholds to it.
	leaveOut     *devicelink.LeaveOut
	skipWithheld bool
	// named are the files that the decision names beside their folder.
	named []string
}

// resolved returns where the call's path leads.
func (r *reviewed) resolved() string { return r.paths[len(r.paths)-1] }

// beneath returns the whole paths of files in the call's folder.
func (r *reviewed) beneath(names ...string) []string {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = path.Join(r.resolved(), name)
	}
	return paths
}

// review decides a call, which may wait for a person, and has it watched if it changes anything. If moved
// is not empty, the files beneath that path count as beneath the call's.
func (s *Service) review(
	ctx context.Context, p guard.Principal, work *session.Work, req *operation, moved string,
) (*reviewed, error) {
	if _, err := work.Link(ctx); err != nil {
		return nil, err
	}
	at, err := work.Origin(ctx, p)
	if err != nil {
		return nil, err
	}
	r := &reviewed{Service: s, at: at, op: req.Op, skipWithheld: req.skipWithheld}
	r.leaveOut = cmp.Or(req.LeaveOut, &devicelink.LeaveOut{})
	use := uses[req.Op]
	target := at.Resolve(req.Path)
	if (use.Action == policies.ActionWrite || use.Action == policies.ActionRemove) && !req.Provided {
		req.Watch = work.Watch(path.Dir(target))
		if use.Recursive {
			req.Watch = work.Watch(target)
		}
	}
	r.granted, err = s.reviews.Settle(ctx, func() (review.Case, error) { return r.describe(ctx, work, target, moved) })
	if refusal, ok := errors.AsType[*client.Problem](err); ok && r.op == devicelink.OpReadArchive && len(r.named) > 0 {
		return nil, fault.WithHint(refusal, strings.TrimSpace(refusal.Hint+" "+skipHint))
	}
	if err != nil {
		return nil, err
	}
	return r, r.recordWithheld(ctx)
}

// describe asks the runner what the call would really touch, and returns the case to decide. It is called again after
// a wait for a person, since the files may have changed meanwhile.
func (r *reviewed) describe(ctx context.Context, work *session.Work, target, moved string) (review.Case, error) {
	use := uses[r.op]
	r.paths = []string{target}
	switch {
	case use.Action == policies.ActionRead || use.Action == policies.ActionWrite:
		found, err := work.Inspect(ctx, devicelink.Inspect{Resolve: target})
		if err != nil {
			return review.Case{}, err
		}
		if resolved := r.at.Resolve(found.Resolved); resolved != target && path.IsAbs(found.Resolved) {
			r.paths = append(r.paths, plain.Cut(resolved, 4096))
		}
	case use.Recursive && work.Kind().HasOwner:
		uncovered, err := work.Uncovered(ctx, []string{target}, []policies.FileUse{{Path: target}})
		if err != nil {
			return review.Case{}, err
		}
		use.Covered = len(uncovered) == 1 && !uncovered[0]
	}
	c := r.reviews.File(ctx, r.at, string(r.op), use, r.paths...)
	coversFolder := moved != "" || r.op == devicelink.OpReadArchive || r.op == devicelink.OpRemoveAll
	if !coversFolder {
		return c, nil
	}
	withGrant := c
	withGrant.Granted = true
	if !withGrant.Passes() { // the folder itself is refused for good, so no file in it could change the answer
		return c, nil
	}
	var err error
	if r.skipWithheld {
		// If a person must approve the folder anyway, the approval can cover files in it, and only the others are skipped.
		needsApproval := !c.Passes()
		r.leaveOut.Withheld, err = r.findWithheld(ctx, work, needsApproval)
		if err != nil || !needsApproval {
			return c, err
		}
	}
	r.named, err = r.objectionable(ctx, work, cmp.Or(moved, r.resolved()))
	return r.reviews.File(ctx, r.at, string(r.op), use, slices.Concat(r.paths, r.named)...), err
}

// reviewMove decides a move as what it amounts to for each file: a read, a removal and a write.
func (s *Service) reviewMove(
	ctx context.Context, p guard.Principal, work *session.Work, req *devicelink.FileRequest,
) error {
	var dirs []string
	for _, part := range []devicelink.FileRequest{
		*req, {Op: devicelink.OpRemove, Path: req.Path}, {Op: devicelink.OpWrite, Path: req.To},
	} {
		op := &operation{FileRequest: part}
		if _, err := s.review(ctx, p, work, op, req.Path); err != nil {
			return err
		}
		if op.Watch != nil {
			dirs = append(dirs, op.Watch.Dirs...)
		}
	}
	req.Watch = work.Watch(dirs...)
	return nil
}

func (r *reviewed) passes(ctx context.Context, granted bool, paths ...string) bool {
	c := r.reviews.File(ctx, r.at, string(r.op), policies.FileUse{Action: uses[r.op].Action}, paths...)
	c.Granted = granted
	return c.Passes()
}

// objectionable returns those of a folder's files, as the call would name them, that policy would not simply
// allow. They are found first, as a download that has begun can no longer say why it ends.
func (r *reviewed) objectionable(ctx context.Context, work *session.Work, folder string) (named []string, _ error) {
	for names, err := range walk(ctx, work, folder, tree.Omitting(r.leaveOut.Patterns, r.leaveOut.Withheld)) {
		if err != nil {
			return nil, err
		}
		paths := r.beneath(names...)
		if r.passes(ctx, len(named) >= maxNamed, paths...) {
			continue
		}
		for _, name := range paths { // once there are enough, only one that no grant would cover is added
			if !r.passes(ctx, len(named) >= maxNamed, name) {
				named = append(named, name)
			}
			if len(named) > maxNamed {
				return named, nil
			}
		}
	}
	return named, nil
}

// checkedArchive passes on an archive that is being uploaded, up to a file that policy refuses.
type checkedArchive struct {
	*io.PipeReader
	source io.Reader
}

func (r *reviewed) check(ctx context.Context, archive io.Reader) checkedArchive {
	out, in := io.Pipe()
	go func() {
		entries := tar.NewReader(io.TeeReader(archive, in))
		for header, err := entries.Next(); err == nil; header, err = entries.Next() {
			name := path.Join(r.resolved(), header.Name)
			if header.Typeflag == tar.TypeDir || r.passes(ctx, r.granted, name) {
				continue
			}
			if _, err := r.reviews.Settle(ctx, func() (review.Case, error) {
				return r.reviews.File(ctx, r.at, string(devicelink.OpWrite), uses[devicelink.OpWrite], name), nil
			}); err != nil {
				in.CloseWithError(err)
				return
			}
		}
		_, err := io.Copy(in, archive) // the runner says what is wrong with a broken one
		in.CloseWithError(err)
	}()
	return checkedArchive{out, archive}
}

// Interrupt is for [devicelink.Channel.Upload].
func (a checkedArchive) Interrupt() {
	if source, ok := a.source.(interface{ Interrupt() }); ok {
		source.Interrupt()
	}
	_ = a.Close()
}
