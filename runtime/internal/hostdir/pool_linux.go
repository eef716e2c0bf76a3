package hostdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/runtime"
)

// roomForPool is what must be free for a pool to be made. A write that the machine has no room for would stop the pool,
// and every sandbox in it, so a small disk does without.
const roomForPool = 8 << 30

// pool lets images be cloned on a machine whose own file system has no reflinks, such as ext4. It is a sparse file that
// holds an XFS file system, and that holds the images.
type pool struct {
	// path is the file's. It is made with the first image, if wanted is set.
	path   string
	wanted bool

	mu    sync.Mutex
	mount *detachedMount
}

func (p *pool) note() string { return p.path + ".loop" }

// find returns the folder of the pool's images, or "" if there is no pool.
func (p *pool) find() (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open()
}

// findOrMake is find for a new image.
func (p *pool) findOrMake(ctx context.Context) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if dir, err := p.open(); dir != "" || err != nil || !p.wanted {
		return dir, err
	}
	p.wanted = false // it is tried once
	size, useful := p.size()
	if !useful {
		return "", nil
	}
	unfinished := p.path + ".new"
	_ = os.Remove(unfinished)
	err := format(context.WithoutCancel(ctx), unfinished, size, "mkfs.xfs",
		"-q", "-K", "-m", "reflink=1", "-s", fmt.Sprint("size=", blockSize), "-l", "size=64m")
	if err == nil {
		err = os.Rename(unfinished, p.path)
	}
	if err == nil {
		if dir, err := p.open(); err == nil {
			return dir, nil
		}
	}
	// This kernel or this mkfs.xfs cannot do it. The images then do without, and the driver says that copies are slow.
	_ = os.Remove(unfinished)
	_ = os.Remove(p.path)
	return "", nil
}

// size returns that of the machine's file system, and whether a pool would be of use there.
func (p *pool) size() (bytes int64, useful bool) {
	const largestFile = 15 << 40 // on ext4
	var machine unix.Statfs_t
	if unix.Statfs(filepath.Dir(p.path), &machine) != nil || findProgram("mkfs.xfs") == "" {
		return 0, false
	}
	bytes = min(int64(machine.Blocks)*machine.Bsize, largestFile)
	return bytes, int64(machine.Bavail)*machine.Bsize >= roomForPool && !hasReflinks(filepath.Dir(p.path))
}

func hasReflinks(dir string) bool {
	probe := filepath.Join(dir, ".probe")
	defer os.Remove(probe)
	defer os.Remove(probe + "-clone")
	return os.WriteFile(probe, make([]byte, blockSize), 0o600) == nil && reflink(probe, probe+"-clone") == nil
}

// open is find with the lock held.
func (p *pool) open() (string, error) {
	if p.mount != nil {
		if _, err := os.Stat(p.mount.path()); err != nil {
			return "", fmt.Errorf("the pool %s has stopped (%w); make room on its disk, then stop the broker until its "+
				"sandboxes have stopped too", p.path, errors.Unwrap(err))
		}
		return p.mount.path(), nil
	}
	file, err := os.OpenFile(p.path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer file.Close()
	// A copy of the data folder has a pool with the same UUID.
	mount, err := mountDetached(file, p.note(), "xfs", "discard", "nouuid")
	if errors.Is(err, runtime.ErrVolumeDamaged) {
		return "", fmt.Errorf("%w; `xfs_repair -f %s` may mend the pool that holds it", err, p.path)
	}
	if err != nil {
		return "", fmt.Errorf("cannot mount the pool %s: %w", p.path, err)
	}
	p.mount = &mount
	return mount.path(), nil
}

// close lets go of the pool, which stays mounted for as long as a sandbox has an image in it. An empty one is removed.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mount == nil {
		return
	}
	images, err := os.ReadDir(p.mount.path())
	_ = p.mount.Close()
	p.mount = nil
	if err == nil && len(images) == 0 {
		_ = os.Remove(p.path)
		_ = os.Remove(p.note())
	}
}
