package files

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/policies"
)

// These calls are like those of the same names without Entry, and answer with the details that E2B's SDK shows.

// Entry is a file with its details. Those are empty if the runner is of an older release.
type Entry struct {
	client.FileInfo
	devicelink.FileDetails
}

// Metadata holds a caller's notes on a file, by name.
type Metadata = devicelink.Metadata

// Marks say what a new file or folder has besides its content. A folder has no metadata.
type Marks struct {
	Metadata Metadata
	// ForRoot has it belong to root.
	ForRoot bool
}

// StatEntry describes a path.
func (s *Service) StatEntry(ctx context.Context, p guard.Principal, at Path) (*Entry, error) {
	return single(s.entries(ctx, p, policies.FileRead, at, devicelink.FileRequest{Op: devicelink.OpStat, Detailed: true}, nil))
}

// ListEntries returns the content of a folder, by name.
func (s *Service) ListEntries(ctx context.Context, p guard.Principal, at Path) ([]Entry, error) {
	entries, err := s.entries(ctx, p, policies.FileRead, at, devicelink.FileRequest{Op: devicelink.OpList, Detailed: true}, nil)
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, err
}

// WriteEntry replaces a file with all of body, or leaves it as it was.
func (s *Service) WriteEntry(ctx context.Context, p guard.Principal, at Path, marks Marks, body io.Reader) (*Entry, error) {
	req := devicelink.FileRequest{Op: devicelink.OpWrite, Metadata: &marks.Metadata, ForRoot: marks.ForRoot}
	return s.changeEntry(ctx, p, at, req, body)
}

// MakeDirEntry makes a folder, and those above it.
func (s *Service) MakeDirEntry(ctx context.Context, p guard.Principal, at Path, marks Marks) (*Entry, error) {
	return s.changeEntry(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpMakeDir, ForRoot: marks.ForRoot}, nil)
}

// MoveEntry renames a file or folder.
func (s *Service) MoveEntry(ctx context.Context, p guard.Principal, at Path, to string) (*Entry, error) {
	return s.changeEntry(ctx, p, at, devicelink.FileRequest{Op: devicelink.OpMove, To: to}, nil)
}

func (s *Service) changeEntry(ctx context.Context, p guard.Principal, at Path, req devicelink.FileRequest, body io.Reader) (*Entry, error) {
	if err := s.checkSpace(); err != nil {
		return nil, err
	}
	req.Detailed = true
	return single(s.entries(ctx, p, policies.FileWrite, at, req, body))
}
