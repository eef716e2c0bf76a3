package here

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/confinement"
)

// Settings are what a run gets besides the project. Flags give them, and so can a file in the project.
type Settings struct {
	Hosts []string `json:"hosts,omitempty"`
	// Secrets holds the host that each variable's secret is for.
	Secrets map[string]string `json:"secrets,omitempty"`
	Ports   []Port            `json:"ports,omitempty"`
	// Env names the person's variables that commands get as they are.
	Env     []string `json:"env,omitempty"`
	Folders []string `json:"folders,omitempty"`
	Unguard []string `json:"unguard,omitempty"`
}

// Port is PORT or LOCAL:PORT.
type Port string

// UnmarshalJSON takes a number too.
func (p *Port) UnmarshalJSON(text []byte) error {
	*p = Port(strings.Trim(string(text), `"`))
	return nil
}

// SettingsFile returns where the project's own settings are, if it has any.
func (p Project) SettingsFile() string { return filepath.Join(p.Dir, confinement.SettingsFile) }

// ReadSettings returns the project's own, with each folder as the path that it leads to now. They are not in effect until
// the person has accepted them.
func (p Project) ReadSettings() (settings Settings, _ error) {
	const maxSize = 64 << 10
	text, err := tree.ReadFile(p.SettingsFile(), maxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return settings, nil
	}
	if err != nil {
		return settings, err
	}
	file := document.Parse(confinement.SettingsFile, text)
	for i, doc := range file.Documents {
		if i > 0 {
			doc.Complain("", "the settings are one document, and a second starts here")
		} else {
			document.Decode(doc, &settings)
		}
	}
	if err := file.Err(); err != nil {
		return Settings{}, err
	}
	for i, name := range settings.Folders {
		if _, isInHome := tree.CutHome(name); !isInHome && !filepath.IsAbs(name) && name != "" {
			name = p.Dir + "/" + name
		}
		folder, err := confinement.ParseFolder(name)
		if err != nil {
			return Settings{}, fmt.Errorf("%s: %w", confinement.SettingsFile, err)
		}
		settings.Folders[i] = confinement.FolderText(folder)
	}
	return settings, nil
}

// Digest stands for one version of some settings. Comments and line ends make no difference to it.
func (s Settings) Digest() string {
	text, _ := json.Marshal(s)
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// Describe says what the settings give away, with one line for each thing. It is empty if they give nothing.
func (s Settings) Describe() (lines []string) {
	add := func(format string, items []string) {
		for _, item := range items {
			lines = append(lines, fmt.Sprintf(format, item))
		}
	}
	add("connect to %s", s.Hosts)
	for _, variable := range slices.Sorted(maps.Keys(s.Secrets)) {
		lines = append(lines, fmt.Sprintf("send your $%s to %s", variable, s.Secrets[variable]))
	}
	add("read your $%s", s.Env)
	for _, folder := range s.Folders {
		if path, isReadOnly := strings.CutSuffix(folder, ":ro"); isReadOnly {
			lines = append(lines, "read "+path)
		} else {
			lines = append(lines, "read and change "+path)
		}
	}
	add("do without the guard on %s", s.Unguard)
	for _, port := range s.Ports {
		lines = append(lines, "publish port "+string(port))
	}
	return lines
}

// With returns the settings together with more, which win where the two differ.
func (s Settings) With(more Settings) Settings {
	secrets := map[string]string{}
	maps.Copy(secrets, s.Secrets)
	maps.Copy(secrets, more.Secrets)
	return Settings{
		Hosts:   union(more.Hosts, s.Hosts),
		Secrets: secrets,
		Ports:   union(more.Ports, s.Ports),
		Env:     union(more.Env, s.Env),
		Folders: union(more.Folders, s.Folders),
		Unguard: union(more.Unguard, s.Unguard),
	}
}

func union[T comparable](a, b []T) (both []T) {
	for _, item := range slices.Concat(a, b) {
		if !slices.Contains(both, item) {
			both = append(both, item)
		}
	}
	return both
}
