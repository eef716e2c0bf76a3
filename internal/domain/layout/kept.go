//go:build linux || darwin

package layout

import (
	"path"

	"github.com/remit-exec/remit/internal/lib/exacttar"
)

// Kept returns the parts of a sandbox that make up its disk, and so outlive it. locate says where one of the [Writable]
// places is found.
func Kept(locate func(writable string) string) exacttar.Tree {
	return exacttar.Tree{Folders: []exacttar.Folder{
		{Name: WorkDir[1:], Base: locate(WorkDir), Within: "."},
		{Name: Home[1:], Base: locate(Home), Within: "."},
		{Name: Snapshots[1:], Base: locate(Run), Within: path.Base(Snapshots)},
	}}
}
