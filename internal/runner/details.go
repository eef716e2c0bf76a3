//go:build linux || darwin

package runner

import (
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// maxDetails bounds the bytes of the targets and the metadata in one answer, which must fit into a message.
const maxDetails = 256 << 10

// addDetails fills in the details of files, which are all in one folder.
func (s *Session) addDetails(dir string, files []devicelink.FileInfo) error {
	users, groups := map[uint32]string{}, map[uint32]string{}
	room := maxDetails
	for i := range files {
		f := &files[i]
		path := filepath.Join(dir, f.Name)
		f.Details = &devicelink.FileDetails{Owner: nameOf(f.UID, users, userName), Group: nameOf(f.GID, groups, groupName)}
		if f.Link != "" || f.Mode.Type() == fs.ModeSymlink {
			f.Details.Target = s.Root.name(tree.Resolve(path))
		}
		if f.Mode.IsRegular() {
			f.Details.Metadata = metadataOf(path)
		}
		room -= len(f.Details.Target)
		for name, value := range f.Details.Metadata {
			room -= len(name) + len(value)
		}
		if room < 0 {
			return fmt.Errorf("the symlinks and the metadata in %s are too many to list; list it with a command", dir)
		}
	}
	return nil
}

func metadataOf(path string) devicelink.Metadata {
	f, err := openRegular(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	return tree.Attributes(f, devicelink.MetadataPrefix)
}

// nameOf returns the name that lookUp has for an id, or else the id. known holds the earlier answers.
func nameOf(id uint32, known map[uint32]string, lookUp func(id string) (string, error)) string {
	if known[id] == "" {
		known[id] = fmt.Sprint(id)
		if name, err := lookUp(known[id]); err == nil {
			known[id] = name
		}
	}
	return known[id]
}

func userName(id string) (string, error) {
	found, err := user.LookupId(id)
	if err != nil {
		return "", err
	}
	return found.Username, nil
}

func groupName(id string) (string, error) {
	found, err := user.LookupGroupId(id)
	if err != nil {
		return "", err
	}
	return found.Name, nil
}

// prepareFile gives a new file the metadata and the owner that a request asks for.
func prepareFile(f *os.File, req *devicelink.FileRequest) error {
	if req.Metadata != nil {
		if err := tree.SetAttributes(f, devicelink.MetadataPrefix, *req.Metadata); err != nil {
			return err
		}
	}
	if req.ForRoot {
		return f.Chown(0, 0)
	}
	return nil
}
