package hostdir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/runtime"
)

func TestWhatIsInTheWayOfAMountIsMovedAside(t *testing.T) {
	home, folder := t.TempDir(), t.TempDir()
	file := filepath.Join(folder, "file")
	expect.OK(t, os.WriteFile(file, nil, 0o644))
	expect.OK(t, os.Symlink(folder, filepath.Join(home, "link")))
	expect.OK(t, os.Symlink(file, filepath.Join(home, "last")))
	expect.OK(t, os.MkdirAll(filepath.Join(home, "usual/point"), 0o755))
	expect.OK(t, os.Mkdir(filepath.Join(home, "wrong-kind"), 0o755))
	writable := runtime.Mount{Source: home, Target: "/home/agent"}
	plan := &Plan{Mounts: []runtime.Mount{
		writable,
		{Source: folder, Target: "/home/agent/link/point"},
		{Source: file, Target: "/home/agent/last"},
		{Source: file, Target: "/home/agent/wrong-kind"},
		{Source: folder, Target: "/home/agent/usual/point"},
		{Source: folder, Target: "/home/agent/new/point"},
	}}
	expect.OK(t, clearMountPoints("sbx", plan, []runtime.Mount{writable}))

	var names []string
	for _, entry := range expect.Got(os.ReadDir(home))(t) {
		names = append(names, entry.Name())
	}
	expect.Equal(t, "the home", strings.Join(names, " "), "last.before-sbx link.before-sbx usual wrong-kind.before-sbx")
	expect.Equal(t, "warnings", len(plan.Warnings), 3)
}
