package devicelink

import (
	"io/fs"
	"time"
)

// FileOp is an operation on a path.
type FileOp string

// The file operations. Archives are tar.
const (
	OpStat         FileOp = "stat"
	OpList         FileOp = "list"
	OpRead         FileOp = "read"
	OpWrite        FileOp = "write"
	OpReadArchive  FileOp = "readArchive"
	OpWriteArchive FileOp = "writeArchive"
	// OpWalk sends a line for each file beneath a folder, with NUL for a line feed in a name.
	OpWalk      FileOp = "walk"
	OpRemove    FileOp = "remove"
	OpRemoveAll FileOp = "removeAll"
	OpMakeDir   FileOp = "makeDir"
	OpMove      FileOp = "move"
	// OpWatch and OpWatchAll send a line of JSON for each [FileEvent], until the channel is closed.
	OpWatch    FileOp = "watch"
	OpWatchAll FileOp = "watchAll"
)

// FileRequest asks for one operation. A write takes effect only once its End has arrived, with no error.
type FileRequest struct {
	Op   FileOp      `json:"op"`
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode,omitempty"`
	// Sparse has a write leave holes for blocks of zeros. Older runners ignore it.
	Sparse bool `json:"sparse,omitempty"`
	// To is where a move leads.
	To string `json:"to,omitempty"`
	// Provided marks a write in the work directory that Finish takes back. It follows no symlink.
	Provided bool `json:"provided,omitempty"`
	// Mounted says that the work directory is, or holds, a project, in which that replaces nothing.
	Mounted bool   `json:"mounted,omitempty"`
	Watch   *Watch `json:"watch,omitempty"`
	// LeaveOut is for an archive that is read. Older runners ignore it.
	LeaveOut *LeaveOut `json:"leaveOut,omitempty"`
	// Detailed asks for the [FileDetails] of each file in the answer. Older runners ignore it, and the next two.
	Detailed bool `json:"detailed,omitempty"`
	// Metadata is for a file that is written, in place of any that it had. It is a pointer so that requests can be compared.
	Metadata *Metadata `json:"metadata,omitempty"`
	// ForRoot has a file that is written, or a folder that is made, belong to root.
	ForRoot bool `json:"forRoot,omitempty"`
}

// LeaveOut names the parts of a folder that its archive lacks, by paths within the folder.
type LeaveOut struct {
	// Patterns are the caller's.
	Patterns []string `json:"patterns,omitempty"`
	// Withheld are the exact paths that policy withholds.
	Withheld []string `json:"withheld,omitempty"`
}

// Skill is a folder with a SKILL.md, and the start of that file.
type Skill struct {
	Name string `json:"name"`
	Head []byte `json:"head"`
}

// FileInfo describes a file.
type FileInfo struct {
	Name    string       `json:"name"`
	Size    int64        `json:"size"`
	Mode    fs.FileMode  `json:"mode"`
	ModTime time.Time    `json:"modTime"`
	Link    string       `json:"link,omitempty"`
	UID     uint32       `json:"uid,omitempty"`
	GID     uint32       `json:"gid,omitempty"`
	Sparse  bool         `json:"sparse,omitempty"`
	Details *FileDetails `json:"details,omitempty"`
}

// FileDetails are what E2B's SDK shows of a file, and takes longer to find out.
type FileDetails struct {
	// Owner and Group are names, or numbers if they have none.
	Owner string `json:"owner,omitempty"`
	Group string `json:"group,omitempty"`
	// Target is the absolute path that a symlink leads to in the end.
	Target   string   `json:"target,omitempty"`
	Metadata Metadata `json:"metadata,omitempty"`
}

// Metadata holds a caller's notes on a file, by name. They are extended attributes, whose names begin with [MetadataPrefix].
type Metadata map[string]string

// MetadataPrefix is E2B's, so that commands that were written for it find the notes.
const MetadataPrefix = "user.e2b."

// FileEvent is a change in a watched folder. The first is empty, and says that the watch has begun.
type FileEvent struct {
	Change string `json:"change,omitempty"`
	Name   string `json:"name,omitempty"`
}
