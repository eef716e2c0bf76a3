package confinement

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/hostimage"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// plan is all that the warden and the first process are told. It is worked out outside, where the owner's files are.
type plan struct {
	Inside
	Folders   []devicelink.Folder
	Unguarded []devicelink.Guard
	// Mounts are in the order to make them in.
	Mounts []mount
	// Links holds where each symlink in the root leads, by path.
	Links map[string]string
	// Toolchains are the mounts at whose top secret files are hidden too.
	Toolchains []string
	Protected  []string
	// GitIgnored and GitHooksPath are the owner's.
	GitIgnored, GitHooksPath string
}

// Inside is what the first process needs in order to serve a session.
type Inside struct {
	WorkDir  string
	Env      []string
	Network  devicelink.Network
	HasAgent bool
	// InstallPrefix is where commands can install programs.
	InstallPrefix string
	// Writable holds all the folders that commands can change.
	Writable []string
}

type mount struct {
	Kind   mountKind
	Target string
	// Source is a path with no symlink in it. For a mountText it is the content.
	Source string
}

type mountKind string

const (
	mountReadOnly mountKind = "read-only"
	mountWritable mountKind = "writable"
	mountDevice   mountKind = "device"
	// mountText is a read-only file, and mountEmpty a read-only folder with nothing in it.
	mountText  mountKind = "text"
	mountEmpty mountKind = "empty"
	// mountMemory is a writable folder that ends with the confinement.
	mountMemory mountKind = "memory"
)

// wardenDir is where the warden keeps its own mounts, covered.
const wardenDir = layout.Dir + "/warden"

func (s Spec) plan(ctx context.Context) (*plan, error) {
	for _, dir := range []string{s.HomeStore, s.TempStore} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	home := tree.Resolve(s.Home)
	owners := s.ownersGit(home)
	p := &plan{
		Inside: Inside{
			WorkDir: s.WorkDir, Env: s.env(home), Network: s.Network, HasAgent: s.HasAgent,
			InstallPrefix: filepath.Join(home, installPrefix),
		},
		Folders:      s.Folders,
		Unguarded:    s.Unguarded,
		Toolchains:   s.toolchains(home),
		GitIgnored:   owners.ignored,
		GitHooksPath: owners.hooksPath,
	}
	if err := p.addSystem(ctx, s, home); err != nil {
		return nil, err
	}
	p.add(mountText, gitConfigFile, owners.config)
	p.addOwners(s, home)
	for _, path := range s.Protected {
		p.Protected = append(p.Protected, tree.Resolve(path))
	}
	// A parent must be mounted before what is inside it.
	slices.SortStableFunc(p.Mounts, func(a, b mount) int {
		return strings.Count(a.Target, "/") - strings.Count(b.Target, "/")
	})
	return p, nil
}

func (p *plan) add(kind mountKind, target, source string) {
	p.Mounts = append(p.Mounts, mount{Kind: kind, Target: target, Source: source})
	if kind == mountWritable || kind == mountMemory {
		p.Writable = append(p.Writable, target)
	}
}

// addSystem adds the machine's programs, as the host image has them.
func (p *plan) addSystem(ctx context.Context, s Spec, home string) error {
	etc, err := hostimage.Etc(ctx, s.Cache)
	if err != nil {
		return err
	}
	p.add(mountReadOnly, "/etc", tree.Resolve(etc))
	links, parts := hostimage.Parts()
	p.Links = links
	for _, part := range parts {
		p.add(mountReadOnly, part.Target, part.Source)
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		p.add(mountDevice, "/dev/"+name, "/dev/"+name)
	}
	p.Links["/dev/ptmx"] = "pts/ptmx"
	p.Links["/dev/fd"] = "/proc/self/fd"
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		p.Links["/dev/"+name] = fmt.Sprint("/proc/self/fd/", fd)
	}
	if cpus := "/sys/devices/system/cpu"; isDir(cpus) {
		p.add(mountReadOnly, cpus, cpus)
	}
	p.add(mountMemory, "/dev/shm", "")
	p.add(mountMemory, layout.Run, "")
	p.add(mountEmpty, wardenDir, "")
	for path, text := range systemFiles(s.Network, home) {
		p.add(mountText, path, text)
	}
	if s.HasAgent {
		p.add(mountReadOnly, layout.Runner, tree.Resolve(s.Runner))
		p.Links[layout.Shim] = layout.Runner
	}
	return nil
}

// systemFiles returns, by path, the files that name the owner and the computer, and that say how names are looked up.
func systemFiles(network devicelink.Network, home string) map[string]string {
	name := fmt.Sprint("user", os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	hostname, _ := os.Hostname()
	files := layout.NetworkFiles()
	files["/etc/hosts"] = strings.Replace(files["/etc/hosts"], layout.Hostname, hostname, 1)
	if network == devicelink.NetworkOwn {
		for path := range files {
			text, _ := os.ReadFile(path)
			files[path] = string(text)
		}
	}
	files["/etc/hostname"] = hostname + "\n"
	files["/etc/passwd"] = fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
		name, os.Getuid(), os.Getgid(), home)
	files["/etc/group"] = fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", name, os.Getgid())
	files["/etc/ssh/ssh_config"] = "Include " + layout.SSHConfig + "\n"
	return files
}

// addOwners adds the folders, the toolchains, and what stands in for the home and /tmp.
func (p *plan) addOwners(s Spec, home string) {
	p.add(mountWritable, layout.Temp, tree.Resolve(s.TempStore))
	p.add(mountWritable, home, tree.Resolve(s.HomeStore))
	// Chromium's database there holds the gate's authority, and the next gate may have another.
	p.add(mountMemory, filepath.Join(home, ".pki"), "")
	shown := slices.Clone(p.Toolchains)
	for _, path := range p.Toolchains {
		p.add(mountReadOnly, path, tree.Resolve(path))
	}
	for _, folder := range s.Folders {
		shown = append(shown, folder.Path)
		if folder.ReadOnly {
			p.add(mountReadOnly, folder.Path, folder.Path)
		} else {
			p.add(mountWritable, folder.Path, folder.Path)
		}
	}
	if !slices.Contains(shown, s.WorkDir) {
		p.add(mountWritable, s.WorkDir, tree.Resolve(s.WorkDir))
	}
	for _, private := range s.Private {
		if private = tree.Resolve(private); tree.WithinAny(shown, private) && isDir(private) {
			p.add(mountEmpty, private, "")
		}
	}
}

// guards reports whether a guard is in force.
func (p *plan) guards(guard devicelink.Guard) bool { return !slices.Contains(p.Unguarded, guard) }

// folderOf returns the innermost of the folders that holds a path.
func (p *plan) folderOf(path string) (innermost devicelink.Folder, found bool) {
	for _, folder := range p.Folders {
		if tree.Within(folder.Path, path) && len(folder.Path) > len(innermost.Path) {
			innermost = folder
		}
	}
	return innermost, innermost.Path != ""
}

// isWritable reports whether a path is in a folder that commands can change.
func (p *plan) isWritable(path string) bool {
	folder, found := p.folderOf(path)
	return found && !folder.ReadOnly
}
