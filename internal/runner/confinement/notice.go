package confinement

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/remit-exec/remit/devicelink"
)

// Notice is something that the warden has done or seen, of which the owner is told.
type Notice struct {
	Kind NoticeKind `json:"kind"`
	Path string     `json:"path,omitempty"`
	// Detail is the new name of what was set aside, or why the confinement has ended.
	Detail string `json:"detail,omitempty"`
}

// NoticeKind says what a [Notice] is about.
type NoticeKind string

// The kinds.
const (
	// Hidden is a secret file that commands cannot read.
	Hidden NoticeKind = "hidden"
	// SetAside is a new file that would have run outside, and has been renamed.
	SetAside NoticeKind = "setAside"
	// Replaced is a guarded path that somebody outside has replaced. It had no guard for a moment.
	Replaced NoticeKind = "replaced"
	// NewSettings are in a folder that is new too, and have been left there.
	NewSettings NoticeKind = "newSettings"
	// NewSecret is a file with a secret's name that has appeared, and is not hidden.
	NewSecret NoticeKind = "newSecret"
	// Restaged is a guarded file of which git's index has come to hold another version.
	Restaged NoticeKind = "restaged"
	// RepositoryLost is a git directory that has lost its HEAD or its objects.
	RepositoryLost NoticeKind = "repositoryLost"
	// Broken says that the guards could not be kept, so the confinement has ended.
	Broken NoticeKind = "broken"
	// guarded says that all the guards are in place.
	guarded NoticeKind = "guarded"
)

func (n Notice) String() string {
	switch n.Kind {
	case SetAside:
		guard := cmp.Or(guardOf(filepath.Base(n.Path)), devicelink.GuardGit)
		return fmt.Sprintf("%s could run outside the confinement, so it is set aside as %s; "+
			"rename it afterwards if it is yours, or use --unguard %s", n.Path, filepath.Base(n.Detail), guard)
	case NewSettings:
		return n.Path + " is new, and could run outside the confinement; read it before you work in that folder"
	case NewSecret:
		return n.Path + " has appeared, and is not hidden from the commands that were running"
	case Restaged:
		return "git now has another version of " + n.Path + ", which commands cannot write; check it in `git log` and `git status`"
	case RepositoryLost:
		return n.Path + " is no longer a repository, and undo cannot bring its history back"
	case Replaced:
		return n.Path + " was replaced from outside, and had no guard for a moment"
	case Broken:
		return "all commands were ended: " + n.Detail
	default:
		return n.Path + " is hidden"
	}
}
