package confinement

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// Commands may make repositories: by git init, git clone or git worktree add. But `git status` in the project looks into a
// repository beneath it, and obeys its configuration. So a new one keeps only settings that can start no program.

// asideMark is in the name of everything that has been set aside.
const asideMark = ".remit-blocked-"

// harmlessKey matches what git itself writes into a new repository.
var harmlessKey = regexp.MustCompile(`^(` + strings.Join([]string{
	`core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol)`,
	`core\.sparsecheckout(cone)?|index\.sparse|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)`,
	`remote\..+\.(url|pushurl|fetch|promisor|partialclonefilter|tagopt|mirror)`,
	`branch\..+\.(remote|merge|rebase|vscode-merge-base)|submodule\.(.+\.)?(url|active)`,
	`user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|commit\.gpgsign|gc\.auto|lfs\.repositoryformatversion`,
}, "|") + `)$`)

// vetting disarms the repositories that were not there when a confinement began.
type vetting struct {
	plan *plan
	// known holds the git directories and the .git entries that have guards, or have been vetted in this round.
	known map[string]bool
	// setAside renames a path.
	setAside func(path string) error
}

// vet disarms what is new among a survey's repositories.
func (v vetting) vet(found *survey) (err error) {
	for _, dotGit := range found.dotGits {
		if v.known[dotGit] && !isPlainDir(dotGit) {
			continue
		}
		err = errors.Join(err, v.follow(dotGit, gitDirOf(dotGit)))
	}
	for _, gitDir := range found.gitDirs {
		err = errors.Join(err, v.vetGitDir(gitDir))
	}
	return err
}

// follow vets the git directory that a pointer leads to. If that is outside the folders, the pointer is set aside, since it
// could lead into the commands' own home.
func (v vetting) follow(pointer, gitDir string) error {
	if _, isShown := v.plan.folderOf(gitDir); !isShown {
		return v.setAside(pointer)
	}
	return v.vetGitDir(gitDir)
}

func (v vetting) vetGitDir(gitDir string) (err error) {
	if v.known[gitDir] || !v.plan.isWritable(gitDir) || !isDir(gitDir) {
		return nil
	}
	v.known[gitDir] = true
	if pointer := filepath.Join(gitDir, "commondir"); exists(pointer) {
		common := ReadGitPath(pointer)
		if common != "" {
			common = resolveAsKernel(gitDir, common)
		}
		err = v.follow(pointer, common)
	}
	return errors.Join(err, v.vetHooks(filepath.Join(gitDir, "hooks")),
		v.vetConfig(filepath.Join(gitDir, "config")), v.vetConfig(filepath.Join(gitDir, "config.worktree")))
}

func (v vetting) vetHooks(dir string) error {
	entries, err := listFolder(dir)
	if err != nil && !errors.Is(err, io.EOF) {
		return v.setAside(dir) // a link, most likely, if it is there at all
	}
	err = nil
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasSuffix(name, ".sample") && !strings.Contains(name, asideMark) {
			err = errors.Join(err, v.setAside(filepath.Join(dir, name)))
		}
	}
	return err
}

// vetConfig replaces a file of configuration with its harmless settings, if it has any others.
func (v vetting) vetConfig(path string) error {
	info, err := os.Lstat(path)
	if err != nil || findGit() == "" {
		return nil //nolint:nilerr // There is nothing to obey, or no git to obey it.
	}
	if !info.Mode().IsRegular() {
		return v.setAside(path)
	}
	settings, unreadable := gitSettings("/", nil, "--file", path)
	harmless := slices.DeleteFunc(slices.Clone(settings), func(s gitSetting) bool {
		if s.key == "core.worktree" {
			return !v.plan.isWritable(resolveAsKernel(filepath.Dir(path), s.value))
		}
		return !harmlessKey.MatchString(s.key)
	})
	if unreadable == nil && len(harmless) == len(settings) {
		return nil
	}
	if err := v.setAside(path); err != nil || !isDir(filepath.Dir(path)) {
		return err
	}
	return tree.WriteFile(path, 0o644, strings.NewReader(formatGitSettings(harmless)))
}

// renameAside gives a path a name that nothing looks for, and returns that. It returns "" if nothing is there.
func renameAside(path string) (string, error) {
	aside := path + asideMark + strings.ToLower(rand.Text()[:6])
	err := os.Rename(path, aside)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return aside, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isPlainDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
