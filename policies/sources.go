package policies

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/rego"
)

// Bounds on a policy folder.
const (
	maxDepth   = 16
	maxEntries = 10_000
	maxBytes   = 32 << 20
)

// source is one file. Errors call it name; place is where in its folder it is.
type source struct {
	name, place string
	text        []byte
}

// sources are the default policies and a team's files, as read at one moment.
type sources struct {
	modules, data []source
	revision      string
	teamFiles     int

	entries, bytes int
}

func readSources(dir string) (*sources, error) {
	s := &sources{}
	if err := s.read(rego.Files(), "(default)", "remit"); err != nil {
		return nil, err
	}
	if dir != "" {
		defaults := len(s.modules)
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("the policy folder %s does not exist, or is not a folder", dir)
		}
		if err := s.read(os.DirFS(dir), dir, "."); err != nil {
			return nil, fmt.Errorf("reading the policy folder %s: %w", dir, err)
		}
		s.teamFiles = len(s.modules) - defaults
	}
	digest := sha256.New()
	for _, file := range slices.Concat(s.modules, s.data) {
		fmt.Fprintf(digest, "%q %d %s", file.place, len(file.text), file.text)
	}
	s.revision = fmt.Sprintf("%.8x", digest.Sum(nil))
	return s, nil
}

// read follows symlinks, as a silently skipped file would be a silently missing rule. It skips
// hidden names, which editors and Kubernetes volumes leave about.
func (s *sources) read(files fs.FS, label, dir string) error {
	entries, err := fs.ReadDir(files, dir)
	if err != nil {
		return err
	}
	if s.entries += len(entries); s.entries > maxEntries || strings.Count(dir, "/") > maxDepth {
		return fmt.Errorf("it has more than %d entries or %d levels", maxEntries, maxDepth)
	}
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		if strings.HasPrefix(name, ".") || strings.HasSuffix(name, "_test.rego") {
			continue
		}
		place := path.Join(dir, entry.Name())
		info, err := fs.Stat(files, place)
		switch {
		case err != nil:
		case info.IsDir():
			err = s.read(files, label, place)
		case strings.HasSuffix(name, ".rego"):
			err = s.add(&s.modules, files, label, place, info)
		case name == "data.json" || name == "data.yaml" || name == "data.yml":
			err = s.add(&s.data, files, label, place, info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sources) add(list *[]source, files fs.FS, label, place string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", place)
	}
	if s.bytes += int(info.Size()); s.bytes > maxBytes {
		return fmt.Errorf("it holds more than %d MiB", maxBytes>>20)
	}
	text, err := fs.ReadFile(files, place)
	// A comment ends only at a line feed, so with bare carriage returns one would swallow the rules.
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(text), "\ufeff")))
	*list = append(*list, source{filepath.Join(label, place), place, text})
	return err
}
