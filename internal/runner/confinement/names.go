package confinement

import (
	"bytes"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// SettingsFile holds a project's own settings for `remit run --here`.
const SettingsFile = ".remit.yaml"

// settingsNames are the files and folders from which an editor, an agent or a shell runs commands when it opens a project.
var settingsNames = []string{
	".vscode", ".idea", ".zed", ".fleet", ".helix", ".cursor", ".windsurf", ".exrc", ".nvimrc", ".nvim.lua", ".lazy.lua",
	".dir-locals.el", ".devcontainer", ".devcontainer.json",
	".claude", ".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc", ".mcp.json", ".continue", ".roo",
	".kiro", ".amazonq", ".aider.conf.yml",
	".envrc", "mise.toml", ".mise.toml", "mise.local.toml", SettingsFile,
}

// hookNames are those from which git's hooks take their commands.
var hookNames = []string{
	".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml",
}

// gitDirNames are the parts of a git directory that name programs, or that lead git to other configuration.
var gitDirNames = []string{"hooks", "config", "config.worktree", "commondir"}

// guardOf returns the guard that keeps a file or folder of this name as it is, or "".
func guardOf(name string) devicelink.Guard {
	name = strings.ToLower(name) // some file systems ignore case
	switch {
	case slices.Contains(settingsNames, name), strings.HasSuffix(name, ".code-workspace"):
		return devicelink.GuardSettings
	case slices.Contains(hookNames, name):
		return devicelink.GuardGit
	}
	return ""
}

// These say which files are secret. They have all that the default policy takes for secret, and more, since hiding a
// file costs less than refusing a command.
var (
	secretNames = []string{
		".netrc", ".git-credentials", ".pypirc", ".pgpass", ".vault-token", ".dev.vars", ".htpasswd",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "admin.token", "audit.key", "link.key", "vault.key", "master.key",
		"credentials", "credentials.json", ".credentials.json", "credentials.toml", "credentials.tfrc.json", "kubeconfig",
		"secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml", "service-account.json",
	}
	secretEndings = []string{".env", ".p12", ".pfx", ".tfvars", ".tfstate", ".tfstate.backup"}
	secretStores  = []string{
		"/.kube/config", "/.docker/config.json", "/containers/auth.json", "/gh/hosts.yml", "/opencode/auth.json",
		"/.codex/auth.json",
	}
	// secretFolders are hidden whole.
	secretFolders = []string{"/.ssh", "/.aws", "/.azure", "/.gnupg", "/.secrets", "/.config/gcloud"}

	envFile     = regexp.MustCompile(`^\.env[._-]`)
	exampleName = regexp.MustCompile(`[._-](example|sample|template|tmpl|dist|schema|baseline)(\.|$)`)
	npmLogin    = regexp.MustCompile(`(?m)(_auth|_authToken|_password|npmAuthToken)\s*[=:]\s*["']?[^$"'\s]`)
)

func hasAnySuffix(text string, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(text, suffix) })
}

// isSecretFile goes by a file's path. It reads only the kinds of file that are secret for some contents.
func isSecretFile(dir, name string) bool {
	lower := strings.Trim(strings.ToLower(name), "#~") // as editors name their copies
	switch {
	case envFile.MatchString(lower), strings.Contains(lower, ".secrets"), hasAnySuffix(lower, secretEndings):
		return !exampleName.MatchString(lower)
	case slices.Contains(secretNames, lower):
		return true
	case strings.HasSuffix(lower, ".pem"), strings.HasSuffix(lower, ".key"):
		content, _ := tree.ReadFile(filepath.Join(dir, name), maxSmallFile)
		return bytes.Contains(content, []byte("PRIVATE KEY-----"))
	case lower == ".npmrc", lower == "npmrc", lower == ".yarnrc.yml":
		content, _ := tree.ReadFile(filepath.Join(dir, name), maxSmallFile)
		return npmLogin.Match(content)
	}
	return slices.ContainsFunc(secretStores, func(store string) bool {
		return strings.HasSuffix(store, lower) && strings.HasSuffix(dir+"/"+lower, store)
	})
}

// Guarded returns what reports whether a path is one that a confinement hides or keeps as it is. Undo leaves those out,
// so that it can neither show a secret nor put a hook in place.
func Guarded(c devicelink.Confinement) func(dir, name string, isDir bool) bool {
	var folders []string
	for _, folder := range c.Folders {
		folders = append(folders, folder.Path)
	}
	return func(dir, name string, isDir bool) bool {
		if !tree.WithinAny(folders, dir) {
			return false
		}
		if guard := guardOf(name); guard != "" && !slices.Contains(c.Unguarded, guard) {
			return true
		}
		if slices.Contains(c.Unguarded, devicelink.GuardSecrets) {
			return false
		}
		if isDir {
			return hasAnySuffix(filepath.Join(dir, name), secretFolders)
		}
		return isSecretFile(dir, name)
	}
}
