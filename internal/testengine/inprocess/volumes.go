//go:build linux || darwin

package inprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/exacttar"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// Keeping says how an engine keeps what its sandboxes write. Each stands for a kind of real runtime.
type Keeping string

const (
	// Cloned has volumes that can be cloned, as a broker that runs as root has.
	Cloned Keeping = "cloned"
	// Plain has volumes that cannot, as that of an ordinary user has.
	Plain Keeping = "plain"
	// Streamed has no volumes, as on Kubernetes.
	Streamed Keeping = "streamed"
)

// Volumes implements [runtime.VolumeDriver].
func (d driver) Volumes() runtime.Volumes {
	if d.engine.Keeping == Streamed {
		return nil
	}
	return volumes(d)
}

// VolumePath returns the folder of a volume, which is the root of each sandbox that starts on it. With "" it returns
// the folder that holds them all.
func (e *Engine) VolumePath(id string) string { return filepath.Join(e.dir, "volumes", id) }

// openVolume returns the folder that a new sandbox has as its root.
func (e *Engine) openVolume(spec runtime.Spec) (string, error) {
	if spec.Volume == "" {
		return filepath.Join(e.dir, spec.ID), nil
	}
	if writer := e.writerOf(spec.Volume); writer != "" {
		return "", fmt.Errorf("sandbox %s still has the volume", writer)
	}
	dir := e.VolumePath(spec.Volume)
	if spec.NewVolume {
		return dir, nil
	}
	if err := checkVolume(dir); err != nil {
		return "", err
	}
	return dir, tree.Remove(filepath.Join(dir, layout.Temp))
}

func checkVolume(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, layout.WorkDir)); err != nil {
		return fmt.Errorf("%w: it has no work directory", runtime.ErrVolumeDamaged)
	}
	return nil
}

func (e *Engine) writerOf(volume string) string {
	for _, s := range e.Sandboxes() {
		if s.Spec.Volume == volume {
			return s.Spec.ID
		}
	}
	return ""
}

// volumes is one broker's [runtime.Volumes].
type volumes driver

func (v volumes) kept(id string) exacttar.Tree {
	return layout.Kept(func(place string) string { return filepath.Join(v.engine.VolumePath(id), place) })
}

func (v volumes) List(context.Context) (ids []string, _ error) {
	entries, err := os.ReadDir(v.engine.VolumePath(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids, err
}

func (v volumes) Writer(_ context.Context, id string) (string, error) {
	return v.engine.writerOf(id), nil
}

func (v volumes) Usage(_ context.Context, id string) (bytes int64, _ error) {
	err := filepath.WalkDir(v.engine.VolumePath(id), func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes, err
}

func (v volumes) Clone(_ context.Context, from, to string) error {
	if v.engine.Keeping == Plain {
		return errors.ErrUnsupported
	}
	var archive bytes.Buffer
	err := checkVolume(v.engine.VolumePath(from))
	if err == nil {
		err = errors.Join(v.kept(from).Pack(&archive), makeWritable(v.engine.VolumePath(to)))
	}
	if err != nil {
		return err
	}
	_, err = v.kept(to).Unpack(&archive)
	return err
}

// checkAtRest fails a call that a real driver would refuse.
func (v volumes) checkAtRest(id string) error {
	if v.host.refuses() {
		return errUnreachable
	}
	if writer := v.engine.writerOf(id); writer != "" {
		return fmt.Errorf("sandbox %s still has the volume", writer)
	}
	return nil
}

func (v volumes) Rest(_ context.Context, id string) error {
	return errors.Join(v.checkAtRest(id), checkVolume(v.engine.VolumePath(id)))
}

func (v volumes) DropSnapshots(ctx context.Context, id string) error {
	return errors.Join(v.Rest(ctx, id), tree.Remove(filepath.Join(v.engine.VolumePath(id), layout.Snapshots)))
}

func (v volumes) Export(ctx context.Context, id string, w io.Writer) error {
	if err := v.Rest(ctx, id); err != nil {
		return err
	}
	return v.kept(id).Pack(w)
}

func (v volumes) Remove(_ context.Context, id string) error {
	if err := v.checkAtRest(id); err != nil {
		return err
	}
	return tree.Remove(v.engine.VolumePath(id))
}

// ServeKeeping is [Serve] with an engine that keeps files in a certain way.
func ServeKeeping(t *testing.T, keeping Keeping, changes ...func(*broker.Config)) *Broker {
	t.Helper()
	b := Serve(t, changes...)
	b.Stop()
	b.Engine.Keeping = keeping
	b.Start()
	return b
}

// EachKeeping runs a test in a [Bubble] for each way of keeping files, with a broker that keeps them so.
func EachKeeping(t *testing.T, test func(*testing.T, *Broker)) {
	t.Helper()
	t.Parallel()
	for _, keeping := range []Keeping{Cloned, Plain, Streamed} {
		t.Run(string(keeping), func(t *testing.T) {
			Bubble(t, func(t *testing.T) { test(t, ServeKeeping(t, keeping)) })
		})
	}
}

// DiskContents returns the paths of all the volumes and archives.
func (b *Broker) DiskContents() []string {
	volumes, _ := filepath.Glob(b.Engine.VolumePath("*"))
	archives, _ := filepath.Glob(filepath.Join(b.Config.DataDir, "archives", "*"))
	return append(volumes, archives...)
}
