package hostdir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/remit-exec/remit/internal/domain/hostimage"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// A sandbox with root has overlays at / and at /usr. From the top, the layers of each are: the sandbox's changes, which are
// on its disk; what Remit adds to the image; and the image.
//
// On disk every file has the ids that the sandbox sees, so a disk serves on any runtime. Where the sandbox has a user
// namespace, each layer is an id-mapped view that moves those ids to the namespace's own.

// IDRange is so many ids of the host's, which a user namespace counts from 0.
type IDRange struct{ HostID, Size int }

// Shifted holds the ids of every sandbox that has a user namespace. They are above all that systemd and useradd give out.
var Shifted = IDRange{HostID: 0x7000_0000, Size: 1 << 16}

// Folders on the disk of a sandbox with root.
const (
	changesDir = "changes"
	// overlayDir is made anew for each sandbox. It holds what Remit adds, and the overlays' work folders.
	overlayDir = "overlay"
)

// CheckRoot returns why a sandbox cannot have the root that its spec asks for.
func (d *Dirs) CheckRoot(spec runtime.Spec) error {
	reason := d.whyNoImages()
	switch {
	case !spec.Root:
		return nil
	case d.rootless:
		reason = "the engine is rootless"
	case spec.OCIRuntime != "":
		reason = "it has not been made safe with another OCI runtime"
	case reason == "":
		return nil
	}
	return NoRoot(reason)
}

// NoRoot words, for every driver, the refusal of a sandbox with root.
func NoRoot(reason string) error {
	return fmt.Errorf("a sandbox cannot have root here: %s; take root out of the profile, and put what needs it into the image",
		reason)
}

// shiftedDisk returns the folder through which a sandbox with root is to see its disk.
func (d *Dirs) shiftedDisk(id, top string) (string, error) {
	if top != d.Path(id, stagedDisk) {
		return "", NoRoot("this session's files are from a broker that could not give it a disk of its own")
	}
	return d.shifted(id, "view", top, false)
}

// shifted returns the folder through which a sandbox with root is to see another. name is that of its point in the stage.
func (d *Dirs) shifted(id, name, source string, readOnly bool) (string, error) {
	if d.shift == 0 {
		return source, nil
	}
	view, err := d.shiftedView(id, name, source, readOnly)
	if err != nil {
		return "", NoRoot(fmt.Sprintf("%s cannot be mapped into a user namespace (%v)", source, err))
	}
	return view, nil
}

// overlay is one of a sandbox's two, or a read-only one if it has only lower layers.
type overlay struct {
	// lower has the topmost first.
	lower       []string
	upper, work string
}

// addRoot mounts the writable image. Call it once the plan has every other mount.
func (d *Dirs) addRoot(ctx context.Context, spec runtime.Spec, imageRoot string, plan *Plan) (err error) {
	image := imageFolders{root: imageRoot, usr: filepath.Join(imageRoot, "usr")}
	if spec.Image == runtime.HostImage {
		image.usr = "/usr"
		image.root, err = d.hostSystem(ctx)
		if err != nil {
			return fmt.Errorf("making the host image writable: %w", err)
		}
		plan.Env = hostimage.Env()
	}
	if err := os.WriteFile(d.Path(spec.ID, imageNote), []byte(image.root), 0o600); err != nil {
		return err
	}
	top := d.Path(spec.ID, stagedDisk)
	if err := makeLayerFolders(top); err != nil {
		return err
	}
	if err := addToImage(filepath.Join(top, overlayDir, "added"), image, AccountOf(spec, plan), plan.Mounts); err != nil {
		return err
	}
	if d.shift != 0 {
		top = d.Path(spec.ID, stage+"/view")
	}
	root, usr, err := d.overlays(spec, top, image)
	if err != nil {
		return err
	}
	plan.Root = d.Path(spec.ID, stage+"/root")
	usrMount := runtime.Mount{Source: d.Path(spec.ID, stage+"/usr"), Target: "/usr"}
	if err := errors.Join(root.mount(plan.Root), usr.mount(usrMount.Source)); err != nil {
		return NoRoot(fmt.Sprintf("its image cannot be mounted as an overlay, which needs Linux 5.19 (%v)", err))
	}
	plan.Mounts = append(plan.Mounts, runtime.Mount{Source: filepath.Join(top, changesDir), Target: layout.Changes, ReadOnly: true})
	if !plan.Has(usrMount.Target) {
		plan.Mounts = append(plan.Mounts, usrMount)
	}
	return nil
}

func makeLayerFolders(top string) error {
	err := errors.Join(tree.Remove(filepath.Join(top, overlayDir)), makeDir(filepath.Join(top, changesDir), 0o755))
	for _, layer := range []string{layout.ImageLayer, layout.UsrLayer} {
		err = errors.Join(err,
			makeDir(filepath.Join(top, changesDir, layer), 0o755),
			makeDir(filepath.Join(top, overlayDir, "work-"+layer), 0o700))
	}
	return err
}

// overlays returns those for / and for /usr. top is the disk as the sandbox sees it.
func (d *Dirs) overlays(spec runtime.Spec, top string, image imageFolders) (root, usr overlay, _ error) {
	imageRoot, err := d.shifted(spec.ID, "image", image.root, true)
	if err != nil {
		return root, usr, err
	}
	imageUsr := filepath.Join(imageRoot, "usr")
	if spec.Image == runtime.HostImage {
		imageUsr, err = d.hostUsr(spec.ID)
		if err != nil {
			return root, usr, err
		}
	}
	over := func(layer string, lower ...string) overlay {
		return overlay{lower, filepath.Join(top, changesDir, layer), filepath.Join(top, overlayDir, "work-"+layer)}
	}
	added := filepath.Join(top, overlayDir, "added")
	root = over(layout.ImageLayer, added, imageRoot)
	usr = over(layout.UsrLayer, filepath.Join(added, "usr"))
	if exists(imageUsr) { // addToImage has found that it is no symlink
		usr.lower = append(usr.lower, imageUsr)
	}
	return root, usr, nil
}

// hostUsr returns a folder that shows this machine's /usr. An overlay reads its layers with the rights of whoever mounted
// it, so the sandbox's root cannot read through this one what is closed to the machine's ordinary users.
func (d *Dirs) hostUsr(id string) (string, error) {
	usr, err := d.shifted(id, "host-usr", "/usr", true)
	if err != nil {
		return "", err
	}
	point, empty := d.Path(id, stage+"/public-usr"), d.Path(id, "empty")
	if err := makeDir(empty, 0o555); err != nil {
		return "", err
	}
	if err := (overlay{lower: []string{usr, empty}}).mountAsNobody(point); err != nil { // it takes two layers at least
		return "", NoRoot(fmt.Sprintf("this machine's /usr cannot be a layer of an overlay (%v)", err))
	}
	return point, nil
}

// hostSystem returns a folder with all of the host image that is outside /usr.
func (d *Dirs) hostSystem(ctx context.Context) (string, error) {
	etc, err := hostimage.Etc(ctx, d.cache)
	if err != nil {
		return "", err
	}
	return d.ImageFiles(ctx, "whole "+etc, func(root string) error { return hostimage.MakeSystem(etc, root) })
}

// imageMounts returns the overlays as places that an earlier sandbox could write to.
func (p *Plan) imageMounts() (places []runtime.Mount) {
	if p.Root == "" {
		return nil
	}
	return []runtime.Mount{{Source: p.Root, Target: "/"}, {Source: filepath.Join(filepath.Dir(p.Root), "usr"), Target: "/usr"}}
}
