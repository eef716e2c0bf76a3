//go:build linux || darwin

package exacttar

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/lib/tree"
)

const bufferSize = 256 << 10

// Fingerprint returns a text that changes whenever the archive of a tree would. It reads no file's content.
func (t Tree) Fingerprint() (string, error) {
	sum := sha256.New()
	err := t.walk(func(e entry) error {
		raw := rawOf(e.info)
		changed := changeTime(raw)
		_, err := fmt.Fprintln(sum, strconv.Quote(e.name), raw.Ino, raw.Size, raw.Mode, e.info.ModTime().UnixNano(), changed)
		return err
	})
	return hex.EncodeToString(sum.Sum(nil)), err
}

func rawOf(info fs.FileInfo) *syscall.Stat_t {
	return info.Sys().(*syscall.Stat_t) //nolint:forcetypeassert // It is always that on these systems.
}

// packer writes one archive.
type packer struct {
	tree   Tree
	tar    *tar.Writer
	buffer []byte
	// firstNames holds, by inode, the name under which a file with several was packed.
	firstNames map[inode]string
}

type inode struct{ device, number uint64 }

// Pack writes the archive of a tree.
func (t Tree) Pack(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, bufferSize)
	p := packer{tree: t, tar: tar.NewWriter(buffered), buffer: make([]byte, bufferSize), firstNames: map[inode]string{}}
	if err := p.tar.WriteHeader(&tar.Header{Name: firstEntry}); err != nil {
		return err
	}
	if err := t.walk(p.add); err != nil {
		return err
	}
	return errors.Join(p.tar.WriteHeader(&tar.Header{Name: lastEntry}), p.tar.Close(), buffered.Flush())
}

func (p packer) add(e entry) (err error) {
	raw := rawOf(e.info)
	header := &tar.Header{
		Name:       e.name,
		Mode:       int64(raw.Mode & 0o7777),
		ModTime:    e.info.ModTime(),
		Format:     tar.FormatPAX,
		PAXRecords: map[string]string{},
	}
	p.tree.noteOwner(header, e)
	id := inode{uint64(raw.Dev), raw.Ino} //nolint:unconvert // The type differs between platforms.
	switch kind := e.info.Mode().Type(); {
	case kind == fs.ModeDir:
		header.Typeflag = tar.TypeDir
		var isOpaque bool
		isOpaque, err = e.isOpaque()
		if isOpaque {
			header.PAXRecords[opaqueRecord] = "y"
		}
	case e.isWhiteout():
		header.Typeflag = tar.TypeChar
	case kind == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = e.parent.Readlink(e.base)
	case !kind.IsRegular():
		return nil
	case raw.Nlink > 1 && p.firstNames[id] != "":
		header.Typeflag = tar.TypeLink
		header.Linkname = p.firstNames[id]
	default:
		if err := p.addFile(header, e); err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
		if raw.Nlink > 1 {
			p.firstNames[id] = e.name
		}
		return nil
	}
	if err != nil {
		return err
	}
	return p.tar.WriteHeader(header)
}

func (p packer) addFile(header *tar.Header, e entry) error {
	file, err := e.open()
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header.Typeflag = tar.TypeReg
	for name, value := range tree.Attributes(file, userAttribute) {
		// An overlay has attributes of its own, and tar cannot hold a name with an equals sign.
		if !strings.HasPrefix(name, "overlay.") && !strings.Contains(name, "=") {
			header.PAXRecords[attributeRecord+name] = value
		}
	}
	if tree.IsSparse(info) {
		return p.addSparse(header, file, info.Size())
	}
	header.Size = info.Size()
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	return p.addData(file, extent{0, info.Size()})
}

func (p packer) addSparse(header *tar.Header, file *os.File, size int64) error {
	extents, err := extentsOf(file, size)
	if err != nil {
		return err
	}
	header.PAXRecords[sparseSize] = strconv.FormatInt(size, 10)
	for _, part := range extents {
		header.Size += extentSize + part.Length
	}
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	for _, part := range extents {
		if err := binary.Write(p.tar, binary.BigEndian, part); err != nil {
			return err
		}
		if err := p.addData(file, part); err != nil {
			return err
		}
	}
	return nil
}

func (p packer) addData(file *os.File, part extent) error {
	copied, err := io.CopyBuffer(p.tar, io.NewSectionReader(file, part.Offset, part.Length), p.buffer)
	if err == nil && copied < part.Length {
		return errors.New("it shrank while it was being read")
	}
	return err
}

// maxExtents bounds the memory that a file's map takes. The rest of a file with more counts as data.
const maxExtents = 1 << 16

// extentsOf returns the parts of a file that are not holes.
func extentsOf(file *os.File, size int64) ([]extent, error) {
	var extents []extent
	for at := int64(0); at < size; {
		start, err := file.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size { // the rest is a hole
			break
		}
		if err != nil {
			return nil, err
		}
		at, err = file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return nil, err
		}
		if at > size || len(extents) == maxExtents {
			at = size
		}
		extents = append(extents, extent{start, at - start})
	}
	return extents, nil
}
