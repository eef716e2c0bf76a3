//go:build linux || darwin

// Package exacttar packs folders into a tar archive from which they come back as they were: with their modes, times to
// the nanosecond, symlinks, hard links, holes, and the extended attributes that users give to files. Sockets and
// pipes are not kept, and owners only on request.
//
// The archive begins with an empty file that names the format, and ends with another, so that an archive that was cut
// short is never taken for one with fewer files. Go cannot write tar's own formats for sparse files. So a file with holes
// has its size in a PAX record, and its content is a run of extents: an offset, a length, and that many bytes.
package exacttar

import "errors"

const (
	firstEntry = "exacttar-1"
	lastEntry  = "end"
	// sparseSize is the PAX record of a file with holes.
	sparseSize = "EXACTTAR.size"
	// ownerRecord is that of an entry whose owner is not the tree's usual one, as UID:GID.
	ownerRecord = "EXACTTAR.owner"
	// opaqueRecord is that of a folder in a layer that hides the one beneath it.
	opaqueRecord = "EXACTTAR.opaque"
	// attributeRecord and a name make the record of an extended attribute, as it is in GNU tar.
	attributeRecord = "SCHILY.xattr." + userAttribute
	userAttribute   = "user."
	// maxDepth bounds the folders that are open at once.
	maxDepth = 1000
)

// ErrMalformed says that an archive is not whole, or is not of this format.
var ErrMalformed = errors.New("the archive is damaged")

// Folder is one of the folders that an archive holds.
type Folder struct {
	// Name is the folder's path in the archive, without a leading slash.
	Name string
	// Base is a trusted path. Within is the folder's path beneath it, or ".". No symlink is followed out of Base.
	Base, Within string
	// IsLayer says that the folder holds changes to other files, deletions included. It is packed from the upper layer
	// of an overlay that is mounted with userxattr, and unpacked into a mounted overlay.
	IsLayer bool
}

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Tree is all that an archive is made from, or unpacked into.
type Tree struct {
	Folders []Folder
	// Skip holds paths in the archive that are neither read nor written, with all that is beneath them.
	Skip []string
	// UsualOwner, if it is set, has owners kept. It stands for the usual owner of the tree that an archive was made from,
	// whose ids may have been others.
	UsualOwner *Owner
}

// extent is a part of a file that holds data. In an archive it is written as it is here, in big-endian order.
type extent struct{ Offset, Length int64 }

const extentSize = 16
