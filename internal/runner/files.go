//go:build linux || darwin

package runner

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// maxListing entries, with maxLinks bytes of symlinks' targets, keep the answer within one message, even with the longest names.
const maxListing, maxLinks = 20_000, 256 << 10

func (s *Session) file(req *devicelink.FileRequest, c *devicelink.Channel) devicelink.End {
	if !s.disk.await(c.Done()) {
		return devicelink.End{Error: describe(devicelink.ErrBroken)}
	}
	defer s.disk.give()
	path := s.locate(req.Path)
	in := s.disk.reader(c.Body())
	out := s.disk.writer(c)
	var files []devicelink.FileInfo
	var err error
	if req.Provided {
		// A sandbox's own work directory is a mount too, so there only the broker can tell.
		if err := s.provide(req.Path, req.Mounted || (os.Getpid() != 1 && mountsAt(s.locate("."), req.Path))); err != nil {
			return devicelink.End{Error: describe(err)}
		}
	}
	switch req.Op {
	case devicelink.OpStat:
		files, err = stat(path)
	case devicelink.OpList:
		files, err = list(path)
	case devicelink.OpRead:
		err = read(out, path)
	case devicelink.OpReadArchive:
		w := bufio.NewWriterSize(out, devicelink.MaxData)
		leaveOut := cmp.Or(req.LeaveOut, &devicelink.LeaveOut{})
		err = tree.PackExcept(w, path, openRegular, tree.Omitting(leaveOut.Patterns, leaveOut.Withheld))
		if err == nil {
			err = w.Flush()
		}
	case devicelink.OpWalk:
		err = walkNames(out, path)
	case devicelink.OpWrite:
		if req.Sparse {
			err = tree.WriteSparse(path, req.Mode, in)
		} else {
			err = tree.WritePrepared(path, req.Mode, in, func(f *os.File) error { return prepareFile(f, req) })
		}
		if err == nil {
			files, err = stat(path)
		}
	case devicelink.OpWriteArchive:
		err = tree.Unpack(in, path)
		if err == nil {
			files, err = stat(path)
		}
	case devicelink.OpRemove:
		err = os.Remove(path)
	case devicelink.OpRemoveAll:
		if _, err = os.Lstat(path); err == nil {
			err = tree.Remove(path)
		}
	case devicelink.OpMakeDir:
		files, err = create(path, func() error { return makeDir(path, req.ForRoot) })
	case devicelink.OpMove:
		to := s.locate(req.To)
		if _, err = os.Lstat(path); err == nil {
			files, err = create(to, func() error { return move(path, to) })
		}
	case devicelink.OpWatch, devicelink.OpWatchAll:
		err = watchFolder(c, s.disk, path, req.Op == devicelink.OpWatchAll)
	default:
		err = fmt.Errorf("this runner does not know the operation %q", req.Op)
	}
	if err == nil && req.Detailed {
		dir := filepath.Dir(s.locate(cmp.Or(req.To, req.Path)))
		if req.Op == devicelink.OpList {
			dir = path
		}
		err = s.addDetails(dir, files)
	}
	if err != nil {
		return devicelink.End{Error: describe(err)}
	}
	return devicelink.End{Files: files}
}

func makeDir(path string, forRoot bool) error {
	if err := os.Mkdir(path, 0o755); err != nil || !forRoot {
		return err
	}
	return os.Lchown(path, 0, 0)
}

func describe(err error) *devicelink.Error {
	if known, ok := errors.AsType[*devicelink.Error](err); ok || err == nil {
		return known
	}
	kind := devicelink.KindFailed
	switch {
	case errors.Is(err, fs.ErrNotExist):
		kind = devicelink.KindNotFound
	case errors.Is(err, syscall.EEXIST):
		kind = devicelink.KindExists
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		kind = devicelink.KindNoSpace
	}
	return &devicelink.Error{Kind: kind, Message: err.Error()}
}

func infoOf(info fs.FileInfo) devicelink.FileInfo {
	f := devicelink.FileInfo{Name: info.Name(), Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime().UTC()}
	f.Sparse = tree.IsSparse(info)
	if raw, ok := info.Sys().(*syscall.Stat_t); ok {
		f.UID = raw.Uid
		f.GID = raw.Gid
	}
	return f
}

// create makes the folders above a path, has put put something there, and describes that.
func create(path string, put func() error) ([]devicelink.FileInfo, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if err := put(); err != nil {
		return nil, err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	return []devicelink.FileInfo{infoOf(info)}, nil
}

// move renames. Each of a sandbox's folders is a mount of its own, and between those a file is copied.
func move(from, to string) error {
	err := os.Rename(from, to)
	if info, _ := os.Lstat(from); errors.Is(err, syscall.EXDEV) && info != nil && info.Mode().IsRegular() {
		f, err := openRegular(from)
		if err != nil {
			return err
		}
		defer f.Close()
		keepMetadata := func(moved *os.File) error {
			return tree.SetAttributes(moved, devicelink.MetadataPrefix, tree.Attributes(f, devicelink.MetadataPrefix))
		}
		if err := tree.WritePrepared(to, info.Mode().Perm(), f, keepMetadata); err != nil {
			return err
		}
		return os.Remove(from)
	}
	if errors.Is(err, syscall.EXDEV) {
		return fmt.Errorf("%s and %s are on different mounts, between which only a file is moved; use the command mv",
			from, to)
	}
	return err
}

func stat(path string) ([]devicelink.FileInfo, error) {
	info, err := os.Stat(path)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: syscall.ENOENT}
	}
	if err != nil {
		return nil, err
	}
	f := infoOf(info)
	f.Link, _ = os.Readlink(path)
	return []devicelink.FileInfo{f}, nil
}

func list(path string) ([]devicelink.FileInfo, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.Readdir(maxListing + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(entries) > maxListing {
		return nil, fmt.Errorf("%s has more than %d entries; list it with a command", path, maxListing)
	}
	files := make([]devicelink.FileInfo, len(entries))
	room := maxLinks
	for i, entry := range entries {
		files[i] = infoOf(entry)
		if entry.Mode().Type() == fs.ModeSymlink && room > 0 {
			files[i].Link, _ = os.Readlink(filepath.Join(path, entry.Name()))
			room -= len(files[i].Link)
		}
	}
	return files, nil
}

// walkNames leaves it to the call that follows to report what cannot be read.
func walkNames(to io.Writer, dir string) error {
	w := bufio.NewWriterSize(to, devicelink.MaxData)
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || path == dir {
			return nil //nolint:nilerr // See above.
		}
		_, err = fmt.Fprintln(w, strings.ReplaceAll(strings.TrimPrefix(path, dir), "\n", "\x00"))
		return err
	})
	if err != nil {
		return err
	}
	return w.Flush()
}

func read(w io.Writer, path string) error {
	f, err := openRegular(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = bufio.NewReaderSize(struct{ io.Reader }{f}, devicelink.MaxData).WriteTo(w)
	return err
}

// openRegular refuses what could block or never end, and /proc.
func openRegular(path string) (*os.File, error) {
	f, err := tree.OpenRegular(path)
	if err == nil && inProc(f) {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file", path), f.Close())
	}
	return f, err
}
