//go:build linux && platforms

package platforms

import (
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/guest"
)

// The unit's own limit is far below the profile's, so the command is killed only if its sandbox is beneath the unit.
func testDelegatedService(t *testing.T, m *guest.Machine) {
	result := m.Login(t, ordinary, `systemd-run --quiet --user --wait --pipe -p Delegate=yes -p MemoryMax=400M \
		remit run -- dd if=/dev/zero of=/dev/null bs=600M count=1`)
	expect.Equal(t, "status", result.Status, 137)
	expect.Contains(t, result.Output, "killed as memory ran out")
}

// withBroker begins a script that calls the packaged broker.
const withBroker = `timeout 600 sh -c 'until curl -fs http://127.0.0.1:7400/readyz >/dev/null; do sleep 1; done'
	export REMIT_URL=http://127.0.0.1:7400 REMIT_TOKEN=$(cat /var/lib/remit/admin.token)
`

func testPackagedService(t *testing.T, m *guest.Machine) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.Root(t, "journalctl --unit remit --output cat --lines 60"))
		}
	})
	call := func(script string) string { return m.Root(t, withBroker+script) }
	m.Root(t, "echo 'warm: 0' >>/etc/remit/remit.yaml; systemctl enable --now remit")
	call("echo '{kind: Profile, name: default, scope: default, limits: {disk: 1Gi}}' | remit apply -f -") // which the guest has free
	session := call("remit session open --scope default 2>/dev/null")
	inSession := "remit exec " + session
	waiting := call(inSession + ` -d --timeout 1h -- sh -c 'echo kept >file; echo before; until [ -e go ]; do sleep 1; done; echo after'`)
	expect.Contains(t, m.Root(t, "cat /proc/$(pgrep -xo remit-runner)/cgroup"), "/remit.service/remit-sbx")

	// An engine that has appeared meanwhile must not draw `auto` away from the live sandbox.
	m.Root(t, "systemctl start containerd; systemctl restart remit")
	expect.Equal(t, "a file after a restart", call(inSession+" -- sh -c 'touch go; cat file'"), "kept")
	expect.Equal(t, "output across a restart", call("remit logs -f "+waiting), "before\nafter")
	expect.Equal(t, "a new session's limit on pids", call("remit run -- cat /sys/fs/cgroup/pids.max"), "512")

	running := call(inSession + " -d --timeout 1h -- sleep 3000")
	lasting := call("remit session open --scope default --persistent")
	inLasting := "remit exec " + lasting + " -- sh -c "
	sum := call(inLasting + "'head -c 3M /dev/urandom >noise; ln -s noise ~/link; cksum noise'")
	m.Reboot(t)
	call("remit logs -f " + running)
	expect.Contains(t, call(`curl -s -H "Authorization: Bearer $REMIT_TOKEN" $REMIT_URL/v1/execs/`+running), "sandbox_interrupted")
	expect.Equal(t, "a command after a reboot", call("remit run -- echo ran"), "ran")
	expect.Equal(t, "a persistent session's files after it", call(inLasting+"'test -L ~/link && cksum noise' 2>/dev/null"), sum)
	expect.Equal(t, "another's", call("remit run --from "+session+" -- cat file"), "kept")
	expect.Equal(t, "the pool", m.Root(t, "cd /var/lib/remit; ls volumes/pool.xfs; ls archives 2>/dev/null || true"), "volumes/pool.xfs")

	call("remit template save ready " + lasting)
	m.CutPower(t, withBroker+inLasting+"'cp noise synced; sync synced .; cp noise unsynced'")
	expect.Equal(t, "what was synced before a power cut", call(inLasting+"'cmp noise synced && cksum noise' 2>/dev/null"), sum)
	expect.Equal(t, "a template after it", call("remit run --from ready -- cksum noise"), sum)
	call("remit session end " + lasting + " " + session + "; remit template delete ready")
	expect.Equal(t, "sandboxes and volumes left",
		call("remit audit verify >/dev/null 2>&1; cd /var/lib/remit; ls sandboxes; ls volumes | grep vol_ || true"), "")
}
