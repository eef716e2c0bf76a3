//go:build linux || darwin

package runner

import (
	"errors"
	"os"
	"path"
	"strings"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/exacttar"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// clockTick is the coarsest step of a file's times. A change that comes later than this after a fingerprint shows in
// the next one.
const clockTick = 20 * time.Millisecond

// settleWithin is how long undo's snapshots get to catch up before the disk is left. It is well within the time in which
// a broker expects its answer.
const settleWithin = 5 * time.Second

// disk returns the parts of the sandbox that outlive it, without the given paths. locateLayer says where the changes to
// its image are, if it has root.
func (s *Sandbox) disk(skip []string, locateLayer func(layer string) string) exacttar.Tree {
	kept := layout.Kept(s.host.Root.Locate)
	if s.cfg.Root {
		kept = layout.KeptWithRoot(s.host.Root.Locate, locateLayer, exacttar.Owner{UID: os.Geteuid(), GID: os.Getegid()})
	}
	for _, skipped := range skip {
		skipped = path.Clean(skipped)
		kept.Skip = append(kept.Skip, strings.TrimPrefix(skipped, "/"), layout.ImageLayer+skipped)
	}
	return kept
}

// upperLayer and mountedLayer return where a layer is packed from, and where it is unpacked.
func (s *Sandbox) upperLayer(layer string) string {
	return s.host.Root.Locate(path.Join(layout.Changes, layer))
}

func (s *Sandbox) mountedLayer(layer string) string {
	if layer == layout.UsrLayer {
		return s.host.Root.Locate("/usr")
	}
	return s.host.Root.Locate("/")
}

// holdStill keeps the processes still until the broker closes the call, or the link ends.
func (s *Sandbox) holdStill(c *devicelink.Channel) {
	release := s.session.hold()
	defer release()
	Answer(c, devicelink.End{})
	<-c.Done()
}

// saveDisk sends the disk's archive. The processes are kept still meanwhile, so that it shows one moment.
func (s *Sandbox) saveDisk(call *devicelink.SaveDisk, c *devicelink.Channel) devicelink.End {
	s.session.Snapshots.Settle(settleWithin)
	disk := s.disk(call.Skip, s.upperLayer)
	if call.Unless != "" {
		if now, err := disk.Fingerprint(); err == nil && now == call.Unless {
			return devicelink.End{Fingerprint: now}
		}
	}
	release := s.session.hold()
	defer release()
	tick := time.After(clockTick)
	fingerprint, err := disk.Fingerprint()
	if err == nil {
		err = disk.Pack(c)
	}
	<-tick
	return devicelink.End{Fingerprint: fingerprint, Error: describe(err)}
}

// restoreDisk unpacks a disk's archive, and answers once that would survive a power cut.
func (s *Sandbox) restoreDisk(call *devicelink.RestoreDisk, c *devicelink.Channel) devicelink.End {
	disk := s.disk(call.Skip, s.mountedLayer)
	if err := disk.Clear(); err != nil { // a blank sandbox has its image's files, which the session may have deleted
		return devicelink.End{Error: describe(err)}
	}
	skipped, err := disk.Unpack(c.Body())
	if errors.Is(err, exacttar.ErrMalformed) {
		return devicelink.End{Error: &devicelink.Error{Kind: devicelink.KindDamaged, Message: err.Error()}}
	}
	if err == nil && call.Sync {
		err = tree.SyncFileSystem(s.host.Root.Locate(layout.Run))
	}
	return devicelink.End{Skipped: skipped, Error: describe(err)}
}
