package cli

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/confinement"
)

// parseVolume reads the value of -v. A shell leaves a ~ alone in quotes, and after = or a colon.
func parseVolume(text string) (client.Mount, error) {
	text, readOnly := strings.CutSuffix(strings.TrimSuffix(text, ":rw"), ":ro")
	i := strings.LastIndexByte(text, ':')
	target := text[i+1:]
	_, targetInHome := tree.CutHome(target)
	if i <= 0 || (!path.IsAbs(target) && !targetInHome) {
		return client.Mount{}, errors.New("write HOST:PATH or HOST:PATH:ro, with a PATH that starts with / or ~/")
	}
	source, err := tree.ExpandHome(text[:i])
	if err == nil {
		source, err = filepath.Abs(source)
	}
	if err == nil {
		_, err = os.Stat(source)
	}
	return client.Mount{Source: source, Target: target, ReadOnly: readOnly}, err
}

// suggestRepositories names the folder to mount too for each linked git worktree among the mounts. Remit does not
// mount that folder unasked, since it lies outside what the user has shared.
func suggestRepositories(mounts []client.Mount) {
	for _, worktree := range mounts {
		needed, isLinked := repositoryOf(worktree)
		provides := func(m client.Mount) bool {
			inside := strings.TrimPrefix(needed.Target, m.Target)
			return tree.Within(m.Target, needed.Target) && sameFile(filepath.Join(m.Source, inside), needed.Source)
		}
		if !isLinked || slices.ContainsFunc(mounts, provides) {
			continue
		}
		volume := needed.Source + ":" + needed.Target
		if worktree.ReadOnly {
			volume += ":ro"
		}
		say("warning: %s is a linked worktree, in which git works only if its repository is mounted too; add: %s",
			plain.Line(worktree.Source), plain.Shell([]string{"-v", volume}))
	}
}

// repositoryOf returns the mount that git needs in a sandbox, if the source of a mount is a linked worktree.
func repositoryOf(worktree client.Mount) (_ client.Mount, isLinked bool) {
	dotGit := filepath.Join(worktree.Source, ".git")
	gitDir, isLinked := strings.CutPrefix(confinement.ReadGitPath(dotGit), "gitdir: ")
	if !isLinked {
		return client.Mount{}, false
	}
	// An earlier sandbox may have written .git, to have the user mount some other folder. So the repository must name
	// the worktree too. It keeps what it knows of each in worktrees/NAME.
	ownDir := tree.From(tree.Resolve(worktree.Source), gitDir)
	namedBack := tree.From(ownDir, confinement.ReadGitPath(filepath.Join(ownDir, "gitdir")))
	repository := filepath.Dir(filepath.Dir(ownDir))
	isGenuine := sameFile(namedBack, dotGit) && filepath.Base(filepath.Dir(ownDir)) == "worktrees"
	if !isGenuine || tree.Within(tree.Resolve(worktree.Source), tree.Resolve(ownDir)) {
		return client.Mount{}, false
	}
	// Git in the sandbox reads a relative path from where the worktree is mounted.
	inSandbox := tree.From(worktree.Target, gitDir)
	return client.Mount{Source: repository, Target: path.Dir(path.Dir(inSandbox))}, true
}

func sameFile(a, b string) bool { return tree.Resolve(a) == tree.Resolve(b) }
