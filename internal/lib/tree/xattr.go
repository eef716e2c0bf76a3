//go:build linux || darwin

package tree

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxAttributeBytes is the most that Linux allows for a file's list of extended attributes, and for one's value.
const maxAttributeBytes = 64 << 10

// Attributes returns those of a file's extended attributes whose names have a prefix, by the rest of their names. It is
// nil if there are none, or they cannot be read.
func Attributes(f *os.File, prefix string) (attributes map[string]string) {
	fd := int(f.Fd())
	if size, err := unix.Flistxattr(fd, nil); err != nil || size == 0 { // as for most files
		return nil
	}
	buffer := make([]byte, maxAttributeBytes)
	size, _ := unix.Flistxattr(fd, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		rest, hasPrefix := strings.CutPrefix(name, prefix)
		if !hasPrefix {
			continue
		}
		if size, err := unix.Fgetxattr(fd, name, buffer); err == nil {
			if attributes == nil {
				attributes = map[string]string{}
			}
			attributes[rest] = string(buffer[:size])
		}
	}
	return attributes
}

// SetAttributes is the inverse of [Attributes].
func SetAttributes(f *os.File, prefix string, attributes map[string]string) error {
	for name, value := range attributes {
		if err := unix.Fsetxattr(int(f.Fd()), prefix+name, []byte(value), 0); err != nil {
			return os.NewSyscallError("setting the attribute "+prefix+name, err)
		}
	}
	return nil
}
