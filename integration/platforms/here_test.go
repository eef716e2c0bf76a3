//go:build linux && platforms

package platforms

import (
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/guest"
)

func testOpenCodeUnderHere(t *testing.T, m *guest.Machine) {
	m.Root(t, `install -m 755 /mnt/opencode /usr/local/bin
		systemd-run --quiet --unit model python3 /mnt/model.py`)
	output := m.Must(t, ordinary, `mkdir app; cd app; cp /mnt/opencode.json .; echo A=1 >.env
		git config --global user.name Developer; git config --global user.email developer@example.com
		git init -q; echo 'def add(a, b): return a - b' >add.py; git add add.py; git commit -qm broken
		MODEL_KEY=example-key remit run --here --secret MODEL_KEY=http://127.0.0.1:8098 -e npm_config_offline=true \
			-- opencode run 'fix it' </dev/null
		git log -1 --format='committed by %an: %s'
		remit undo; cat add.py`)
	t.Log("\n" + output)
	expect.Contains(t, output, "sum 5", "secret_file", "changed 1 path: add.py", "committed by Developer: fixed", "return a - b")
	// The kernel loads its modules for the first confinement, which must wait for them.
	if strings.Contains(output, "cannot be captured") {
		t.Error("connections were not captured")
	}

	// This is a login of systemd's, with a session bus and a user manager that would start anything.
	output = m.Must(t, ordinary, `cd app; systemctl --user is-system-running --wait >/dev/null || true; ls -d /run/user/*/systemd/private
		remit run --here -- sh -c 'ls /run/user /run/systemd/private; find . -maxdepth 1 -name ".e*" -printf "%s\n"; git config core.pager evil; true'`)
	expect.Contains(t, output, "/systemd/private\n", "cannot access '/run/user'", "cannot access '/run/systemd/private'", "\n0\n",
		"could not write config file")
}
