//go:build linux || darwin

package layout

import (
	"path"

	"github.com/remit-exec/remit/internal/lib/exacttar"
)

// Kept returns the parts of a sandbox that make up its disk, and so outlive it. locate says where one of the [Writable]
// places is found.
func Kept(locate func(writable string) string) exacttar.Tree {
	return exacttar.Tree{
		Folders: []exacttar.Folder{
			{Name: WorkDir[1:], Base: locate(WorkDir), Within: "."},
			{Name: Home[1:], Base: locate(Home), Within: "."},
			{Name: Snapshots[1:], Base: locate(Run), Within: path.Base(Snapshots)},
		},
		Skip: []string{ImageLayer, UsrLayer}, // which an archive has if its sandbox had root
	}
}

// KeptWithRoot is [Kept] for a sandbox with root, whose disk also has the files' owners and the changes to the image.
// locateLayer says where [ImageLayer] or [UsrLayer] is found.
func KeptWithRoot(locate, locateLayer func(string) string, user exacttar.Owner) exacttar.Tree {
	var layers []exacttar.Folder
	for _, name := range []string{ImageLayer, UsrLayer} {
		layers = append(layers, exacttar.Folder{Name: name, Base: locateLayer(name), Within: ".", IsLayer: true})
	}
	// The snapshots stay last, so that they can be left out of a copy.
	return exacttar.Tree{Folders: append(layers, Kept(locate).Folders...), UsualOwner: &user}
}
