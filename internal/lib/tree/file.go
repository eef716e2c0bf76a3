// Package tree writes files and folders so that a failure leaves the old ones whole, and moves
// folders as tar archives. An archive is never trusted: nothing in one can reach outside its folder.
package tree

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const tempPrefix, tempRandom = ".remit-", 12

// TempName returns a name for a file that is still being written.
func TempName() string { return tempPrefix + rand.Text()[:tempRandom] }

// IsTemp reports whether a path is named like what this package is still writing.
func IsTemp(path string) bool {
	random, found := strings.CutPrefix(filepath.Base(path), tempPrefix)
	return found && len(random) == tempRandom
}

// Resolve follows the symlinks in as much of an absolute path as there is, also one that leads to nothing yet.
func Resolve(path string) string {
	hops := 40 // as the kernel allows
	var follow func(string) string
	follow = func(path string) string {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			return target
		}
		if path == "." || path == "/" {
			return path
		}
		dir, name := filepath.Split(strings.TrimRight(path, "/")) // which leaves .. for the links to settle
		dir = follow(cmp.Or(dir, "."))
		path = filepath.Join(dir, name)
		target, err := os.Readlink(path)
		if err != nil || hops == 0 {
			return path
		}
		hops--
		if !filepath.IsAbs(target) {
			target = dir + "/" + target
		}
		return follow(target)
	}
	return follow(path)
}

// OpenRegular opens a file for reading, unless it could block or never end.
func OpenRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf("%s is a folder", path)
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s is not a regular file", path)
	default:
		return f, nil
	}
	return nil, errors.Join(err, f.Close())
}

// ReadFile returns all of a regular file that has up to limit bytes.
func ReadFile(path string, limit int) ([]byte, error) {
	f, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB", path, limit>>10)
	}
	return data, err
}

// WriteFile replaces the file at path with all of r, or leaves it as it was. It writes through a
// symlink at path, and makes missing folders. With mode 0 a file keeps its mode, and a new one
// gets 0644.
func WriteFile(path string, mode fs.FileMode, r io.Reader) error {
	return writeFile(path, mode, r, fill)
}

// WritePrepared is [WriteFile] for a file that prepare changes before it has its content and its name.
func WritePrepared(path string, mode fs.FileMode, r io.Reader, prepare func(*os.File) error) error {
	return writeFile(path, mode, r, func(f *os.File, mode fs.FileMode, r io.Reader) error {
		if err := prepare(f); err != nil {
			return err
		}
		return fill(f, mode, r)
	})
}

// WriteSparse is [WriteFile] for a sparse file. Its blocks of zeros take no room on the disk.
func WriteSparse(path string, mode fs.FileMode, r io.Reader) error {
	return writeFile(path, mode, r, fillSparse)
}

// filler copies r into a new file, and sets its mode. It drops the set-id bits, which would let the sender act as the
// receiver.
type filler func(f *os.File, mode fs.FileMode, r io.Reader) error

func writeFile(path string, mode fs.FileMode, r io.Reader, fill filler) error {
	if _, err := os.Readlink(path); err == nil {
		path = Resolve(path)
	}
	old, err := os.Stat(path)
	switch {
	case err == nil && old.IsDir():
		return &fs.PathError{Op: "write", Path: path, Err: syscall.EISDIR}
	case err == nil && !old.Mode().IsRegular():
		return &fs.PathError{Op: "write", Path: path, Err: errors.New("not a regular file")}
	case mode == 0 && err == nil:
		mode = old.Mode()
	case mode == 0:
		mode = 0o644
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), TempName())
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return namingPath(path, err)
	}
	defer os.Remove(temp)
	err = fill(f, mode, r)
	if err == nil {
		// Some file systems report a full disk only now.
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return namingPath(path, err)
	}
	return os.Rename(temp, path)
}

func fill(f *os.File, mode fs.FileMode, r io.Reader) error {
	if err := copyBuffered(&writebackFile{file: f}, r); err != nil {
		return err
	}
	return f.Chmod(mode.Perm())
}

func fillSparse(f *os.File, mode fs.FileMode, r io.Reader) error {
	w := &holeWriter{file: f}
	if err := copyBuffered(w, r); err != nil {
		return err
	}
	if err := f.Truncate(w.size); err != nil {
		return err
	}
	return f.Chmod(mode.Perm())
}

func copyBuffered(w io.Writer, r io.Reader) error {
	buffer := buffers.Get().(*[bufferSize]byte) //nolint:forcetypeassert // It holds nothing else.
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(w, r, buffer[:])
	return err
}

const bufferSize, writebackAfter = 256 << 10, 8 << 20

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// writebackFile is a file that is being written from its start. It has the kernel start writing to disk as it goes, so
// that the final sync is short.
type writebackFile struct {
	file             *os.File
	written, started int64
}

func (f *writebackFile) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	f.written += int64(n)
	if f.written-f.started >= writebackAfter {
		startWriteback(f.file, f.started, f.written-f.started)
		f.started = f.written
	}
	return n, err
}

// namingPath rewords an error about a temporary file to name the path that the caller knows.
func namingPath(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return &fs.PathError{Op: "write", Path: path, Err: pathErr.Err}
	}
	return err
}

// Remove removes dir with all in it, even folders whose modes forbid that. It follows no symlink.
func Remove(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	root, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer root.Close()
	// WalkDir visits a folder before it reads it. What stays locked shows in the second removal.
	_ = fs.WalkDir(root.FS(), filepath.Base(dir), func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// Within reports whether a clean path is dir, or beneath it.
func Within(dir, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// WithinAny reports whether a clean path is one of dirs, or beneath one.
func WithinAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(dir, path) })
}

// From returns the path that name stands for in dir. It follows no symlink.
func From(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}
