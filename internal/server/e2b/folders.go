package e2b

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/files"
)

// Bounds on a deep listing, each folder of which is a call that policy decides.
const maxEntries, maxFolders = 50_000, 1000

type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type,omitempty"`
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	Modified    time.Time `json:"modifiedTime"`
	Target      string    `json:"symlinkTarget,omitempty"`
	IsSymlink   bool      `json:"isSymlink,omitempty"`

	Metadata files.Metadata `json:"metadata,omitempty"`
}

var (
	fileTypes = map[client.FileType]string{
		client.TypeFile:    "FILE_TYPE_FILE",
		client.TypeDir:     "FILE_TYPE_DIRECTORY",
		client.TypeSymlink: "FILE_TYPE_SYMLINK",
	}
	modeTypes = map[client.FileType]fs.FileMode{client.TypeDir: fs.ModeDir, client.TypeSymlink: fs.ModeSymlink}
)

// entryOf describes the file at an absolute path. An older runner has sent no details.
func (c call) entryOf(name string, f files.Entry) entry {
	mode, _ := strconv.ParseUint(f.Mode, 8, 32)
	return entry{
		Name:        path.Base(name),
		Type:        fileTypes[f.Type],
		Path:        name,
		Size:        f.Size,
		Mode:        uint32(mode),
		Permissions: (fs.FileMode(mode) | modeTypes[f.Type]).String(),
		Owner:       cmp.Or(f.Owner, fmt.Sprint(f.UID)),
		Group:       cmp.Or(f.Group, fmt.Sprint(f.GID)),
		Modified:    f.ModTime,
		Target:      c.spellLike(name, cmp.Or(f.Target, f.Link)),
		Metadata:    f.Metadata,
		IsSymlink:   f.Link != "" || f.Type == client.TypeSymlink,
	}
}

type pathRequest struct {
	Path, Source, Destination string
	Depth                     uint32
	Recursive, IncludeEntry   bool
}

type entries struct {
	Entry   *entry  `json:"entry,omitempty"`
	Entries []entry `json:"entries,omitempty"`
}

const folderService = "/filesystem.Filesystem/"

// describe turns the answer about the file with a name, which is nil after an error, into the SDK's.
func (c call) describe(name string, found *files.Entry) *entry {
	if found == nil {
		return nil
	}
	return new(c.entryOf(c.resolve(name), *found))
}

func (d *Door) stat(ctx context.Context, c call, name string) (*entry, error) {
	found, err := d.cfg.Files.StatEntry(ctx, c.who, c.at(name))
	return c.describe(name, found), err
}

func (d *Door) folderRoutes() {
	single := func(name string, do func(context.Context, call, *pathRequest) (*entry, error)) {
		unary(d, folderService+name, func(ctx context.Context, c call, in *pathRequest) (entries, error) {
			found, err := do(ctx, c, in)
			return entries{Entry: found}, err
		})
	}
	single("Stat", func(ctx context.Context, c call, in *pathRequest) (*entry, error) { return d.stat(ctx, c, in.Path) })
	single("MakeDir", func(ctx context.Context, c call, in *pathRequest) (*entry, error) {
		forRoot, err := c.ownedByRoot()
		if err != nil {
			return nil, err
		}
		made, err := d.cfg.Files.MakeDirEntry(ctx, c.who, c.at(in.Path), files.Marks{ForRoot: forRoot})
		return c.describe(in.Path, made), err
	})
	single("Move", func(ctx context.Context, c call, in *pathRequest) (*entry, error) {
		if in.Source == "" || in.Destination == "" {
			return nil, fault.Invalid("a path is empty")
		}
		moved, err := d.cfg.Files.MoveEntry(ctx, c.who, c.at(in.Source), c.at(in.Destination).Path)
		return c.describe(in.Destination, moved), err
	})
	unary(d, folderService+"Remove", func(ctx context.Context, c call, in *pathRequest) (nothing, error) {
		if in.Path == "" {
			return nothing{}, fault.Invalid("the path is empty")
		}
		if err := d.cfg.Files.Remove(ctx, c.who, c.at(in.Path), true); client.CodeOf(err) != client.CodeFileNotFound {
			return nothing{}, err
		}
		return nothing{}, nil
	})
	unary(d, folderService+"ListDir", func(ctx context.Context, c call, in *pathRequest) (entries, error) {
		l := listing{Door: d, call: c}
		err := l.add(ctx, c.resolve(in.Path), max(in.Depth, 1))
		return l.entries, err
	})
}

type listing struct {
	*Door
	call
	entries
	folders int
}

func (l *listing) add(ctx context.Context, dir string, depth uint32) error {
	l.folders++
	if l.folders > maxFolders || len(l.Entries) > maxEntries {
		return fault.Invalid("that is more than %d folders or %d entries; list less deeply, or with a command",
			maxFolders, maxEntries)
	}
	list, err := l.cfg.Files.ListEntries(ctx, l.who, l.at(dir))
	for i := 0; err == nil && i < len(list); i++ {
		f := list[i]
		l.Entries = append(l.Entries, l.entryOf(path.Join(dir, f.Name), f))
		if f.Type == client.TypeDir && depth > 1 {
			err = l.add(ctx, path.Join(dir, f.Name), depth-1)
		}
	}
	return err
}
