package confinement

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

const (
	// gitConfigFile stands in for the system's and the owner's configuration of git.
	gitConfigFile = layout.Dir + "/gitconfig"
	// gitIgnoreFile has the owner's patterns, and the names of the hidden files.
	gitIgnoreFile = layout.Run + "/gitignore"
	// maxSmallFile bounds the reading of a file of settings or secrets.
	maxSmallFile = 1 << 20
)

// gitSetting is one line of git's configuration.
type gitSetting struct {
	// file is the one that has it.
	file       string
	key, value string
}

// findGit returns the machine's own git, or "". The owner's PATH may lead into a folder that commands can write.
func findGit() string {
	for _, dir := range append(filepath.SplitList(layout.SystemPath), "/run/current-system/sw/bin") {
		if path := filepath.Join(dir, "git"); isProgram(path) {
			return path
		}
	}
	return ""
}

// git runs a command of git's that starts no other program, and returns the start of its output.
func git(dir string, env []string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, findGit(), append([]string{"-c", "core.fsmonitor=false"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(slices.Clip(env), "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none")
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	output, _ := io.ReadAll(io.LimitReader(stdout, maxSmallFile+1))
	if len(output) > maxSmallFile {
		cancel()
		_ = cmd.Wait()
		return nil, fmt.Errorf("git %s printed more than %d bytes", args[0], maxSmallFile)
	}
	return output, cmd.Wait()
}

// trackedContent returns what git has of a file, which commands could read from git anyway. It is empty for any other file.
func trackedContent(path string) []byte {
	content, err := git(filepath.Dir(path), nil, "cat-file", "blob", ":./"+filepath.Base(path))
	if err != nil {
		return nil
	}
	return content
}

// gitSettings lists configuration. git itself reads it, since another parser could take a line differently.
func gitSettings(dir string, env []string, options ...string) ([]gitSetting, error) {
	output, err := git(dir, env, append([]string{"config", "--list", "--null", "--show-origin"}, options...)...)
	fields := strings.Split(string(output), "\x00")
	var settings []gitSetting
	for i := 0; i+1 < len(fields); i += 2 {
		key, value, hasValue := strings.Cut(fields[i+1], "\n")
		if !hasValue {
			value = "true"
		}
		if file, isInFile := strings.CutPrefix(fields[i], "file:"); isInFile {
			settings = append(settings, gitSetting{file: tree.From(dir, file), key: key, value: value})
		}
	}
	return settings, err
}

// formatGitSettings returns the text of a file of configuration.
func formatGitSettings(settings []gitSetting) string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var text strings.Builder
	for _, setting := range settings {
		last := strings.LastIndexByte(setting.key, '.')
		section, subsection, hasSubsection := strings.Cut(setting.key[:last], ".")
		if hasSubsection {
			section += ` "` + quote(subsection) + `"`
		}
		fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", section, setting.key[last+1:], quote(setting.value))
	}
	return text.String()
}

// identityKey matches the owner's settings that commits need, and that hold no login.
var identityKey = regexp.MustCompile(`^(user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|push\.autosetupremote|` +
	`core\.(autocrlf|eol)|merge\.conflictstyle|filter\.lfs\.\w+)$`)

// ownersGit is what a confinement takes from the owner's configuration of git.
type ownersGit struct {
	config, ignored string
	// hooksPath is where the owner keeps hooks for all repositories, or "".
	hooksPath string
}

// ownersGit reads the configuration as it is in the work directory, since a person may have an identity for each project.
func (s Spec) ownersGit(home string) (owners ownersGit) {
	env := []string{"HOME=" + home, "XDG_CONFIG_HOME=" + s.ownerVariable("XDG_CONFIG_HOME")}
	ignoreFile := filepath.Join(home, ".config/git/ignore")
	if dir := s.ownerVariable("XDG_CONFIG_HOME"); dir != "" {
		ignoreFile = filepath.Join(dir, "git/ignore")
	}
	expand := func(path string) string {
		if rest, isInHome := tree.CutHome(path); isInHome {
			return filepath.Join(home, rest)
		}
		return path
	}
	changeable := append(Writable(s.Folders), s.WorkDir)
	kept := []gitSetting{
		{key: "core.excludesfile", value: gitIgnoreFile},
		// Housekeeping in the background would be killed halfway, and cannot see all work trees.
		{key: "gc.auto", value: "0"},
		{key: "maintenance.auto", value: "false"},
	}
	settings, _ := gitSettings(s.WorkDir, env) // without git, there is no identity to give
	for _, setting := range settings {
		switch {
		case tree.WithinAny(changeable, setting.file): // commands have that file, and may have written it
		case setting.key == "core.excludesfile":
			ignoreFile = expand(setting.value)
		case setting.key == "core.hookspath":
			owners.hooksPath = expand(setting.value)
		case identityKey.MatchString(setting.key):
			kept = append(kept, setting)
		}
	}
	owners.config = formatGitSettings(kept)
	if !tree.WithinAny(changeable, ignoreFile) {
		ignored, _ := tree.ReadFile(ignoreFile, maxSmallFile)
		owners.ignored = string(ignored)
	}
	return owners
}

var (
	loginInURL   = regexp.MustCompile(`(?i)(https?://)[^/@\s"]+@`)
	loginSetting = regexp.MustCompile(`(?im)^\s*(extraheader|helper|\w*(pass|password|token))\s*=.*$`)
)

// withoutLogins returns the text of a repository's configuration without its passwords and tokens.
func withoutLogins(config []byte) []byte {
	return loginSetting.ReplaceAll(loginInURL.ReplaceAll(config, []byte("$1")), nil)
}

// ReadGitPath returns the line in one of git's small files that hold a path, or "" if it cannot be read.
func ReadGitPath(file string) string {
	text, _ := tree.ReadFile(file, tree.MaxPath)
	return strings.TrimRight(string(text), "\r\n")
}

// gitDirOf returns the folder that a .git stands for, which may be a file or a link.
func gitDirOf(dotGit string) string {
	if named, isFile := strings.CutPrefix(ReadGitPath(dotGit), "gitdir: "); isFile {
		return resolveAsKernel(filepath.Dir(dotGit), named)
	}
	return tree.Resolve(dotGit)
}

// resolveAsKernel returns where name leads from dir, or "" if nowhere. A .. after a symlink does not cancel it.
func resolveAsKernel(dir, name string) string {
	if !filepath.IsAbs(name) {
		name = dir + "/" + name
	}
	resolved, _ := filepath.EvalSymlinks(name)
	return resolved
}

// RepositoryOf returns the folder that holds the history of a linked worktree or a submodule.
//
// An earlier command may have written the project's .git, to have some other folder handed over. So the repository must
// name the project too.
func RepositoryOf(project string) (repository string, isElsewhere bool) {
	dotGit := filepath.Join(project, ".git")
	gitDir := gitDirOf(dotGit)
	if gitDir == "" || tree.Within(tree.Resolve(project), gitDir) {
		return "", false
	}
	isWorktree := filepath.Base(filepath.Dir(gitDir)) == "worktrees"
	if isWorktree && resolveAsKernel(gitDir, ReadGitPath(filepath.Join(gitDir, "gitdir"))) == tree.Resolve(dotGit) {
		return filepath.Dir(filepath.Dir(gitDir)), true
	}
	settings, _ := gitSettings("/", nil, "--file", filepath.Join(gitDir, "config"))
	isSubmodule := slices.ContainsFunc(settings, func(s gitSetting) bool {
		return s.key == "core.worktree" && resolveAsKernel(gitDir, s.value) == tree.Resolve(project)
	})
	if !isSubmodule {
		return "", false
	}
	return gitDir, true
}
