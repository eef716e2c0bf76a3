package confinement

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// maxGuards bounds the guarded paths, since most take a mount.
const maxGuards = 20_000

// treatment is what a guard does to a path. Where two apply, the later in this list does.
type treatment int

const (
	// forbid sets aside whatever appears at a path that had nothing. A mount would need a file there, which would
	// litter the project and confuse the owner's own tools.
	forbid treatment = iota + 1
	// protect makes a path read-only.
	protect
	// redact protects a repository's configuration, and leaves out its logins.
	redact
	// shut shows an empty file or folder.
	shut
	// hide shuts a secret. If git tracks the file, it shows what git has, or the next commit would empty the file.
	hide
)

// guards holds the treatment of each path.
type guards struct {
	plan  *plan
	paths map[string]treatment
}

// chooseGuards decides on the guards for what a survey has found.
func chooseGuards(p *plan, found *survey) (map[string]treatment, error) {
	g := guards{plan: p, paths: map[string]treatment{}}
	for _, path := range found.closed {
		g.set(path, shut)
	}
	for _, path := range p.Protected {
		g.keep(path, protect)
	}
	if p.guards(devicelink.GuardSecrets) {
		g.hideSecrets(found)
	}
	projects := Writable(p.Folders)
	for _, dotGit := range found.dotGits {
		projects = append(projects, filepath.Dir(dotGit))
	}
	if p.guards(devicelink.GuardSettings) {
		g.keepAll(found.settings[devicelink.GuardSettings], projects, settingsNames)
	}
	if p.guards(devicelink.GuardGit) {
		g.keepAll(found.settings[devicelink.GuardGit], projects, hookNames)
		g.keepAll(nil, found.gitDirs, gitDirNames)
		for _, dotGit := range found.dotGits {
			g.keepProject(dotGit)
		}
		for _, gitDir := range found.gitDirs {
			g.keepAbsentWorktree(gitDir)
		}
	}
	for _, gitDir := range found.gitDirs {
		g.redactConfig(filepath.Join(gitDir, "config"))
	}
	if len(g.paths) > maxGuards {
		return nil, fmt.Errorf("the folders have more than %d files to guard; name smaller ones", maxGuards)
	}
	return g.paths, nil
}

func (g guards) set(path string, t treatment) { g.paths[path] = max(g.paths[path], t) }

func (g guards) hideSecrets(found *survey) {
	secrets := found.secrets
	for _, toolchain := range g.plan.Toolchains {
		for _, dir := range []string{toolchain, filepath.Join(toolchain, "etc")} {
			entries, _ := listFolder(dir)
			for _, entry := range entries {
				// A folder of programs can have one that is named credentials.
				path := filepath.Join(dir, entry.Name())
				if entry.Type().IsRegular() && isSecretFile(dir, entry.Name()) && !isProgram(path) {
					secrets = append(secrets, path)
				}
			}
		}
	}
	for _, path := range secrets {
		target := resolveAsKernel("/", path)
		if target == path {
			// A cover would show the same, and keep a checkout from changing the file.
			if tracked := trackedContent(path); len(tracked) == 0 || !bytes.Equal(tracked, readSmall(path)) {
				g.set(path, hide)
			}
			continue
		}
		// Without its link, a later survey would not know the target for a secret.
		g.keepLink(path)
		if _, isShown := g.plan.folderOf(target); isShown && !isDir(target) {
			g.set(target, hide)
		}
	}
}

// keepAll keeps some paths as they are, and some names in each of some folders.
func (g guards) keepAll(paths, dirs, names []string) {
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	for _, path := range paths {
		g.keep(path, protect)
	}
}

// keep keeps a path as it is, whether or not something is there, and likewise what the links on it and in it lead to.
func (g guards) keep(path string, t treatment) {
	at := "/"
	parts := strings.Split(strings.Trim(path, "/"), "/")
	for i, part := range parts {
		at = filepath.Join(at, part)
		info, err := os.Lstat(at)
		switch {
		case err != nil && g.plan.isWritable(at):
			g.set(at, forbid)
			return
		case err != nil:
			return
		case info.Mode().Type() == fs.ModeSymlink:
			if isNew := g.keepLink(at); isNew || i < len(parts)-1 {
				g.keepTarget(at, parts[i+1:], t)
			}
			return
		}
	}
	if !g.plan.isWritable(at) || g.paths[at] >= t {
		return
	}
	g.set(at, t)
	entries, _ := listFolder(at)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			g.keepTarget(filepath.Join(at, entry.Name()), nil, t)
		}
	}
}

// keepLink keeps a symlink from being replaced, and reports whether that is news.
func (g guards) keepLink(path string) (isNew bool) {
	if !g.plan.isWritable(path) || g.paths[path] != 0 {
		return false
	}
	g.set(path, protect)
	return true
}

// keepTarget keeps the path that a link leads to, with rest appended.
func (g guards) keepTarget(link string, rest []string, t treatment) {
	target, err := os.Readlink(link)
	if _, loops := os.Stat(link); err != nil || isLoop(loops) {
		return
	}
	g.keep(filepath.Join(tree.From(filepath.Dir(link), target), filepath.Join(rest...)), t)
}

// keepProject keeps what a project's configuration of git leads to.
func (g guards) keepProject(dotGit string) {
	project := filepath.Dir(dotGit)
	if info, err := os.Lstat(dotGit); err == nil && !info.IsDir() {
		g.paths[dotGit] = protect // the git directory that it names has guards of its own
	}
	// With this file, and with a damaged .git, git would take the project itself for a repository, and read its config.
	if _, err := os.Lstat(filepath.Join(project, "HEAD")); err != nil {
		g.keep(filepath.Join(project, "HEAD"), protect)
	}
	if g.plan.GitHooksPath != "" {
		g.keep(tree.From(project, g.plan.GitHooksPath), protect)
	}
	gitDir := gitDirOf(dotGit)
	if common := ReadGitPath(filepath.Join(gitDir, "commondir")); common != "" {
		gitDir = resolveAsKernel(gitDir, common)
	}
	settings, _ := gitSettings(project, nil, "--includes", "--file", filepath.Join(gitDir, "config"))
	for _, s := range settings {
		switch {
		case s.key == "core.hookspath" || (s.key == "core.fsmonitor" && strings.Contains(s.value, "/")):
			g.keep(tree.From(project, s.value), protect)
		case strings.HasPrefix(s.key, "include") && strings.HasSuffix(s.key, ".path"):
			g.keep(tree.From(filepath.Dir(s.file), s.value), protect)
		}
	}
}

// keepAbsentWorktree keeps the git directory of a work tree that commands cannot see, since git would prune it as stale.
func (g guards) keepAbsentWorktree(gitDir string) {
	dotGit := ReadGitPath(filepath.Join(gitDir, "gitdir"))
	if _, isShown := g.plan.folderOf(tree.From(gitDir, dotGit)); dotGit != "" && !isShown {
		g.keep(gitDir, protect)
	}
}

// redactConfig has a repository's configuration shown without its logins, if it has any.
func (g guards) redactConfig(path string) {
	if config := readSmall(path); g.plan.guards(devicelink.GuardSecrets) && len(withoutLogins(config)) < len(config) {
		g.set(resolveAsKernel("/", path), redact)
	}
}

func isLoop(err error) bool { return errors.Is(err, syscall.ELOOP) }

// readSmall returns what a small regular file holds, or nothing.
func readSmall(path string) []byte {
	content, _ := tree.ReadFile(path, maxSmallFile)
	return content
}
