//go:build linux || darwin

package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// file makes sure that there is a copy of a file, and returns its name.
func (s *scanner) file(in openFolder, name string, size int64) (sum string, _ reason) {
	switch {
	case size > maxFile:
		return "", tooLarge
	case time.Since(s.began) > copyFor:
		return "", noTime
	}
	fd, err := unix.Openat(in.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", unreadable
	}
	if size > inMemory {
		f := os.NewFile(uintptr(fd), name)
		defer f.Close()
		return s.largeFile(io.NewSectionReader(f, 0, size))
	}
	defer unix.Close(fd)
	s.buffer, err = readUpTo(fd, slices.Grow(s.buffer[:0], int(size))[:size])
	if err != nil {
		return "", unreadable
	}
	return s.smallFile(s.buffer)
}

// readUpTo fills a buffer, or as much of it as the file has. Most files are small, and an [os.File] would cost each of them
// several more system calls.
func readUpTo(fd int, buffer []byte) ([]byte, error) {
	filled := 0
	for filled < len(buffer) {
		n, err := unix.Read(fd, buffer[filled:])
		switch {
		case errors.Is(err, unix.EINTR):
		case n <= 0:
			return buffer[:filled], err
		default:
			filled += n
		}
	}
	return buffer, nil
}

// smallFile writes a copy under its own name. One that a crash has cut short has the wrong size, and is written again.
func (s *scanner) smallFile(content []byte) (sum string, _ reason) {
	sum, size := sumOf(content), int64(len(content))
	if s.root.hasCopy(sum, size) {
		return sum, ""
	}
	if !s.takeRoom(size) {
		return "", noRoom
	}
	fd, err := unix.Open(s.root.object(sum), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return "", noRoom
	}
	written, err := unix.Write(fd, content)
	if errors.Join(err, unix.Close(fd)) != nil || written < len(content) {
		_ = os.Remove(s.root.object(sum))
		return "", noRoom
	}
	s.root.store.used.Add(blocks(size))
	return sum, ""
}

// takeRoom is [Store.room], which it asks only once for many small copies.
func (s *scanner) takeRoom(size int64) bool {
	const ahead = 4 << 20
	if s.room < blocks(size) && s.root.store.room(ahead) {
		s.room = ahead
	}
	if s.room < blocks(size) {
		return s.root.store.room(size)
	}
	s.room -= blocks(size)
	return true
}

func (s *scanner) largeFile(content *io.SectionReader) (sum string, _ reason) {
	s.room = 0
	if !s.root.store.room(content.Size()) { // before it is read, at each scan, in vain
		return "", noRoom
	}
	sum, length, err := digest(content, io.Discard)
	if err != nil {
		return "", unreadable
	}
	if s.root.hasCopy(sum, length) {
		return sum, ""
	}
	temp := filepath.Join(s.root.dir, "copy")
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", noRoom
	}
	sum, length, err = digest(io.NewSectionReader(content, 0, content.Size()), f) // again, as it may be changing
	if err := errors.Join(err, f.Close()); err != nil || os.Rename(temp, s.root.object(sum)) != nil {
		_ = os.Remove(temp)
		return "", noRoom
	}
	s.root.store.used.Add(blocks(length))
	return sum, ""
}

func (r *root) hasCopy(sum string, size int64) bool {
	var kept unix.Stat_t
	return unix.Stat(r.object(sum), &kept) == nil && kept.Size == size
}

// copyOut writes what a copy holds, and checks it against its name.
func (r *root) copyOut(want *version, to io.Writer) (err error) {
	fd, err := unix.Open(r.object(want.Sum), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return errors.New("its copy is missing")
	}
	var sum string
	if want.Size < inMemory {
		defer unix.Close(fd)
		content, _ := readUpTo(fd, make([]byte, want.Size)) // after a failure the sum is wrong
		sum = sumOf(content)
		_, err = to.Write(content)
	} else {
		kept := os.NewFile(uintptr(fd), want.Sum)
		defer kept.Close()
		sum, _, err = digest(kept, to)
	}
	if err == nil && sum != want.Sum {
		return errors.New("its copy is damaged")
	}
	return err
}

func sumOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

func digest(from io.Reader, to io.Writer) (sum string, length int64, err error) {
	hash := sha256.New()
	length, err = io.Copy(io.MultiWriter(hash, to), from)
	return hex.EncodeToString(hash.Sum(nil)), length, err
}
