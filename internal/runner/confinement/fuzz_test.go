package confinement

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// git reads a setting back as it was given, and no value adds a setting of its own.
func FuzzGitSettings(f *testing.F) {
	f.Add("lfs", "A. Person")
	f.Add(`a"] b.c`, "x\"\n[core]\n\thooksPath = \\ # y")
	f.Fuzz(func(t *testing.T, subsection, value string) {
		if strings.ContainsAny(subsection, "\n\x00") || strings.Contains(value, "\x00") {
			return // git cannot have listed such a setting
		}
		file := filepath.Join(t.TempDir(), "config")
		setting := gitSetting{file: file, key: "filter." + subsection + ".clean", value: value}
		if err := os.WriteFile(file, []byte(formatGitSettings([]gitSetting{setting})), 0o600); err != nil {
			t.Fatal(err)
		}
		read, err := gitSettings(filepath.Dir(file), nil, "--file", file)
		if err != nil || len(read) != 1 || read[0] != setting {
			t.Errorf("git reads %q: %v", read, err)
		}
	})
}
