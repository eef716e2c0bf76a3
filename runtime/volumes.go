package runtime

import (
	"context"
	"errors"
	"io"
)

// ErrVolumeDamaged says that a volume is missing or cannot be read. An error that wraps it says why.
var ErrVolumeDamaged = errors.New("its volume is missing or damaged")

// VolumeDriver is a [Driver] that may be able to keep what a sandbox writes apart from the sandbox.
type VolumeDriver interface {
	// Volumes returns nil if it cannot here.
	Volumes() Volumes
}

// Volumes are the places where one installation's sandboxes keep their files. A volume is made by [Driver.Create], and
// outlives every sandbox that starts on it. It has one writer at a time: Create fails until the last sandbox that had
// the volume has been destroyed. Each sandbox starts with an empty /tmp.
//
// The content of a volume is untrusted. Calls about one volume are not made at the same time, but for Usage.
type Volumes interface {
	// List returns the ids of all the volumes.
	List(ctx context.Context) ([]string, error)

	// Writer returns the id of the sandbox that has a volume, and has not been destroyed, or "".
	Writer(ctx context.Context, id string) (string, error)

	// Usage returns how many bytes a volume takes. It counts in full what the volume shares with others.
	Usage(ctx context.Context, id string) (int64, error)

	// Clone makes a new volume with the same content as another, whose writer, if it has one, is being kept still. It
	// returns [errors.ErrUnsupported] unless that costs far less than copying the files. If it fails otherwise, the
	// caller must remove the new volume.
	Clone(ctx context.Context, from, to string) error

	// The rest are only for a volume that has no writer.

	// Rest drops what no later sandbox would see, and returns once the volume would survive a power cut.
	Rest(ctx context.Context, id string) error

	// DropSnapshots removes undo's snapshots from a volume, which are in /run/remit/snapshots.
	DropSnapshots(ctx context.Context, id string) error

	// Export writes a volume's archive, as its runner would.
	Export(ctx context.Context, id string, w io.Writer) error

	// Remove removes a volume. It is not an error if the volume does not exist.
	Remove(ctx context.Context, id string) error
}
