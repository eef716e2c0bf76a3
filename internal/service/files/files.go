// Package files moves files and folders into and out of sessions. The runner does the work, as the
// sandbox's or device's own user, so the broker follows no path that either could write.
//
// Each call is authorized, becomes work of its session, and is reviewed with the path that it really leads to. Only then
// is it sent. It is cut if the session is stopped or the caller loses the permission.
package files

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// Guard asks policy what a caller may do.
type Guard interface {
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
	Hold(ctx context.Context, p guard.Principal, r guard.Request) (_ context.Context, stop func(), _ error)
}

// Sessions has the sessions that the files are in.
type Sessions interface {
	Find(ctx context.Context, p guard.Principal, id string) (session.Ref, error)
}

// Review decides which files may be read and written.
type Review interface {
	File(ctx context.Context, at review.Origin, what string, use policies.FileUse, paths ...string) review.Case
	Settle(ctx context.Context, describe func() (review.Case, error)) (granted bool, _ error)
}

// Audit records each undo.
type Audit interface {
	Begin() *audit.Batch
}

// Config is what a [Service] works with.
type Config struct {
	Guard    Guard
	Sessions Sessions
	Reviews  Review
	Audit    Audit
	// CheckSpace returns a problem if the broker's disk is too full for new work.
	CheckSpace func() error
}

// Service serves file calls, diffs and undo.
type Service struct {
	guard      Guard
	sessions   Sessions
	reviews    Review
	audit      Audit
	checkSpace func() error
}

// New returns a service.
func New(cfg Config) *Service {
	return &Service{
		guard:      cfg.Guard,
		sessions:   cfg.Sessions,
		reviews:    cfg.Reviews,
		audit:      cfg.Audit,
		checkSpace: cfg.CheckSpace,
	}
}

// Path names a file in a session.
type Path struct {
	SessionID string
	Side      client.Side
	Device    string
	Path      string
}

// operation is a call to a runner, with what only the broker needs to know about it.
type operation struct {
	devicelink.FileRequest
	// skipWithheld has the review fill in LeaveOut.Withheld, in place of refusing a folder for the files in it.
	skipWithheld bool
}

// call authorizes an operation, and has use carry it out, with the body if there is one.
func (s *Service) call(
	ctx context.Context,
	p guard.Principal,
	action policies.Action,
	at Path,
	req *operation,
	body io.Reader,
	use func(*devicelink.Channel, io.Reader) error,
) error {
	if at.Path == "" || req.Op == devicelink.OpMove && req.To == "" || strings.ContainsRune(at.Path+req.To, 0) ||
		!utf8.ValidString(at.Path+" "+req.To) {
		return fault.Invalid("a path must be UTF-8 text, and not empty")
	}
	if p.Kind == client.PrincipalAgent && at.Side == client.SideAgent {
		return fault.Invalid("the agent side reaches only the files of the exec side")
	}
	ref, err := s.sessions.Find(ctx, p, at.SessionID)
	if err != nil {
		return err
	}
	request := ref.Request(action)
	request.Side = cmp.Or(at.Side, client.SideExec)
	if req.ForRoot {
		if err := ref.CheckRoot(session.Where{Side: request.Side, Device: at.Device}); err != nil {
			return err
		}
	}
	request.Target = strings.TrimSuffix(string(req.Op)+" "+at.Path+" "+req.To, " ")
	req.Path = at.Path
	request.Device = at.Device
	ctx, stop, err := s.guard.Hold(ctx, p, request)
	if err != nil {
		return err
	}
	defer stop()
	work, err := ref.Use(ctx, p, session.Where{Side: request.Side, Device: at.Device}, action == policies.FileWrite)
	if err != nil {
		return err
	}
	defer work.Done()
	req.Mounted = req.Provided && slices.ContainsFunc(work.Profile.Mounts, func(m client.Mount) bool {
		target := path.Join(layout.WorkDir, at.Path)
		return tree.Within(m.Target, target) || tree.Within(target, m.Target)
	})
	ctx, cancel := session.Bind(ctx, work.Stopped)
	defer cancel()
	if body != nil { // before the review, whose facts would go stale
		done, err := work.AwaitUpload(ctx)
		if err != nil {
			return err
		}
		defer done()
	}

	var allowed *reviewed
	if req.Op == devicelink.OpMove {
		err = s.reviewMove(ctx, p, work, &req.FileRequest)
	} else {
		allowed, err = s.review(ctx, p, work, req, "")
	}
	if err != nil {
		return callError(ctx, work, err)
	}
	c, err := work.Call(ctx, &req.FileRequest)
	if err == nil && req.Op == devicelink.OpWriteArchive {
		archive := allowed.check(ctx, body)
		defer archive.Close()
		body = archive
	}
	if err == nil {
		err = use(c, body)
	}
	return callError(ctx, work, err)
}

func callError(ctx context.Context, work *session.Work, err error) error {
	if failure, ok := errors.AsType[*devicelink.Error](err); ok {
		return fault.New(work.Kind().CodeOf(failure, cmp.Or(codes[failure.Kind], client.CodeFileError)), "%s",
			plain.Cut(failure.Message, 5000))
	}
	return session.CallError(ctx, err)
}

var codes = map[devicelink.ErrorKind]client.Code{
	devicelink.KindNotFound: client.CodeFileNotFound,
	devicelink.KindExists:   client.CodeFileExists,
	devicelink.KindNoSpace:  client.CodeDiskFull,
}

var types = map[fs.FileMode]client.FileType{
	0:              client.TypeFile,
	fs.ModeDir:     client.TypeDir,
	fs.ModeSymlink: client.TypeSymlink,
}

// describe makes a call that is answered with files. If body is not nil, it is sent first.
func (s *Service) describe(
	ctx context.Context, p guard.Principal, action policies.Action, at Path, req devicelink.FileRequest, body io.Reader,
) ([]client.FileInfo, error) {
	entries, err := s.entries(ctx, p, action, at, req, body)
	files := make([]client.FileInfo, len(entries))
	for i, entry := range entries {
		files[i] = entry.FileInfo
	}
	return files, err
}

func (s *Service) entries(
	ctx context.Context, p guard.Principal, action policies.Action, at Path, req devicelink.FileRequest, body io.Reader,
) ([]Entry, error) {
	var files []Entry
	op := &operation{FileRequest: req}
	err := s.call(ctx, p, action, at, op, body, func(c *devicelink.Channel, body io.Reader) (err error) {
		var end *devicelink.End
		if body != nil {
			end, err = c.Upload(body)
		} else {
			end, err = c.Answer()
		}
		for i := 0; err == nil && i < len(end.Files); i++ {
			f := end.Files[i]
			files = append(files, Entry{FileDetails: *cmp.Or(f.Details, &devicelink.FileDetails{}), FileInfo: client.FileInfo{
				Name: f.Name, Type: cmp.Or(types[f.Mode.Type()], client.TypeOther), Size: f.Size,
				Mode: strconv.FormatUint(uint64(f.Mode.Perm()), 8), ModTime: f.ModTime, Link: f.Link, UID: f.UID, GID: f.GID,
				Sparse: f.Sparse,
			}})
		}
		return err
	})
	return files, err
}

func single[File client.FileInfo | Entry](files []File, err error) (*File, error) {
	if err != nil || len(files) != 1 {
		return nil, cmp.Or(err, errors.New("the runner did not describe the file"))
	}
	return &files[0], nil
}

// Stat describes a path.
func (s *Service) Stat(ctx context.Context, p guard.Principal, at Path) (*client.FileInfo, error) {
	return single(s.describe(ctx, p, policies.FileRead, at, devicelink.FileRequest{Op: devicelink.OpStat}, nil))
}

// List returns the content of a folder, by name.
func (s *Service) List(ctx context.Context, p guard.Principal, at Path) (*client.FileList, error) {
	files, err := s.describe(ctx, p, policies.FileRead, at, devicelink.FileRequest{Op: devicelink.OpList}, nil)
	slices.SortFunc(files, func(a, b client.FileInfo) int { return cmp.Compare(a.Name, b.Name) })
	return &client.FileList{Files: files}, err
}

// Read copies a file to w.
func (s *Service) Read(ctx context.Context, p guard.Principal, at Path, w io.Writer) error {
	op := &operation{FileRequest: devicelink.FileRequest{Op: devicelink.OpRead}}
	return s.call(ctx, p, policies.FileRead, at, op, nil, func(c *devicelink.Channel, _ io.Reader) error {
		_, err := c.Body().WriteTo(w)
		return err
	})
}

// Write replaces a file with all of body, or leaves it as it was.
func (s *Service) Write(
	ctx context.Context, p guard.Principal, at Path, mode fs.FileMode, body io.Reader,
) (*client.FileInfo, error) {
	return s.write(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpWrite, Mode: mode}, body)
}

// WriteSparse is [Service.Write] for a file whose blocks of zeros are to take no room.
func (s *Service) WriteSparse(
	ctx context.Context, p guard.Principal, at Path, mode fs.FileMode, body io.Reader,
) (*client.FileInfo, error) {
	return s.write(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpWrite, Mode: mode, Sparse: true}, body)
}

// WriteArchive unpacks a tar archive into a folder.
func (s *Service) WriteArchive(
	ctx context.Context, p guard.Principal, at Path, body io.Reader,
) (*client.FileInfo, error) {
	return s.write(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpWriteArchive}, body)
}

func (s *Service) write(
	ctx context.Context, p guard.Principal, at Path, req devicelink.FileRequest, body io.Reader,
) (*client.FileInfo, error) {
	if err := s.checkSpace(); err != nil {
		return nil, err
	}
	return single(s.describe(ctx, p, policies.FileWrite, at, req, body))
}

// Remove removes a file or an empty folder, or with recursive any folder.
func (s *Service) Remove(ctx context.Context, p guard.Principal, at Path, recursive bool) error {
	req := devicelink.FileRequest{Op: devicelink.OpRemove}
	if recursive {
		req.Op = devicelink.OpRemoveAll
	}
	_, err := s.describe(ctx, p, policies.FileWrite, at, req, nil)
	return err
}

// MakeDir makes a folder, and those above it.
func (s *Service) MakeDir(ctx context.Context, p guard.Principal, at Path) (*client.FileInfo, error) {
	return s.write(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpMakeDir}, nil)
}

// Move renames a file or folder.
func (s *Service) Move(ctx context.Context, p guard.Principal, at Path, to string) (*client.FileInfo, error) {
	return s.write(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpMove, To: to}, nil)
}
