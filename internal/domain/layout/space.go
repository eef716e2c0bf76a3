package layout

// As the disk that holds the broker's data folder fills, the broker keeps its last bytes from sandboxes in these steps.
const (
	// FreeBesideDisk is what stays free if a new sandbox fills its own disk, which is made smaller for that if need be.
	FreeBesideDisk = 192 << 20
	// FreeForWriters is the free space below which a sandbox that goes on writing has its processes ended.
	FreeForWriters = 128 << 20
	// FreeForNewWork is the free space below which new work is refused.
	FreeForNewWork = 64 << 20
)

// FreeBesideKept returns the free space, of a disk with a size, below which the files of ended sessions are deleted.
func FreeBesideKept(size int64) int64 { return max(FreeBesideDisk, min(1<<30, size/10)) }
