//go:build linux && platforms

package platforms

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/guest"
)

var (
	image    = flag.String("guest", "../../.tools/guest", "the folder that scripts/guest has built")
	openCode = flag.String("opencode", "", "the path of OpenCode's program")
)

// The guest's users besides root.
const (
	ordinary   = "ordinary"
	dockerUser = "docker-user"
)

// setUp is one way in which people run Remit.
type setUp struct {
	name, user string
	// runtime is what `auto` must find while the set-up's engine is the only one that runs.
	runtime string
	// startAsRoot and stopAsRoot, and then start and stop as the user, are scripts around the checks.
	startAsRoot, stopAsRoot string
	start, stop             string
	// limitsDisk says that a sandbox gets a disk of its own.
	limitsDisk bool
}

const (
	startDocker = "systemctl start docker"
	stopDocker  = "systemctl stop docker.socket docker containerd; rm -f /run/docker.sock"
)

var setUps = []setUp{
	{name: "bubblewrap-root", user: "root", runtime: "bubblewrap", limitsDisk: true},
	{name: "bubblewrap-user", user: ordinary, runtime: "bubblewrap"},
	{
		name: "docker-root", user: "root", runtime: "docker", limitsDisk: true,
		startAsRoot: startDocker, stopAsRoot: stopDocker,
	},
	{name: "docker-user", user: dockerUser, runtime: "docker", startAsRoot: startDocker, stopAsRoot: stopDocker},
	{
		name: "docker-rootless", user: ordinary, runtime: "docker",
		start: `systemd-run --quiet --user --unit docker -p Delegate=yes -p Type=notify -p NotifyAccess=all \
			-E PATH=/usr/sbin:/usr/bin /usr/share/docker.io/contrib/dockerd-rootless.sh`,
		stop: "systemctl --user stop docker",
	},
	{
		name: "containerd", user: "root", runtime: "containerd", limitsDisk: true,
		startAsRoot: "systemctl start containerd", stopAsRoot: "systemctl stop containerd",
	},
	{
		name: "podman-root", user: "root", runtime: "podman", limitsDisk: true,
		start: "systemctl start podman.socket", stop: "systemctl stop podman.socket podman",
	},
	{
		name: "podman-rootless", user: ordinary, runtime: "podman",
		start: "systemctl --user start podman.socket", stop: "systemctl --user stop podman.socket podman",
	},
}

func TestPlatforms(t *testing.T) {
	shared := t.TempDir()
	expect.OK(t, os.Chmod(shared, 0o755))
	expect.OK(t, os.CopyFS(shared, os.DirFS("testdata")))
	if output, err := exec.CommandContext(t.Context(), "../../scripts/dist", shared, "linux-amd64").CombinedOutput(); err != nil {
		t.Fatalf("building the .deb: %v\n%s", err, output)
	}
	if output, err := exec.CommandContext(t.Context(), "cp", *openCode, shared).CombinedOutput(); err != nil {
		t.Fatalf("-opencode must name OpenCode, as it does under `make test-platforms`: %v\n%s", err, output)
	}
	m := guest.Boot(t, *image, shared)
	m.Root(t, `dpkg --install /mnt/*.deb
		systemd-run --quiet --unit tracker python3 /mnt/tracker.py
		loginctl enable-linger `+ordinary+" "+dockerUser)

	for _, s := range setUps {
		t.Run(s.name, func(t *testing.T) { s.test(t, m) })
	}
	t.Run("here", func(t *testing.T) { testOpenCodeUnderHere(t, m) })
	t.Run("no-user-namespaces", func(t *testing.T) { testWithoutUserNamespaces(t, m) })
	t.Run("delegated-service", func(t *testing.T) { testDelegatedService(t, m) })
	t.Run("packaged-service", func(t *testing.T) { testPackagedService(t, m) })
}

func (s setUp) test(t *testing.T, m *guest.Machine) {
	t.Cleanup(func() {
		m.Must(t, s.user, s.stop)
		m.Root(t, s.stopAsRoot)
	})
	m.Root(t, s.startAsRoot)
	m.Must(t, s.user, s.start)
	t.Run("doctor", func(t *testing.T) { s.testDoctor(t, m) })
	t.Run("run", func(t *testing.T) { s.testRun(t, m) })
	t.Run("disks", func(t *testing.T) { s.testDisks(t, m) })
	t.Run("root", func(t *testing.T) { s.testRoot(t, m) })
	if s.runtime == "podman" {
		t.Run("oci-runtime", func(t *testing.T) { s.testIgnoredOCIRuntime(t, m) })
	}
	expect.Equal(t, "what is left behind", m.Must(t, s.user, `ls -A ~/.local/state/remit/local/runs
		find /sys/fs/cgroup -name 'remit-sbx*'; pgrep -a remit-runner || true`), "")
}

func (s setUp) testDoctor(t *testing.T, m *guest.Machine) {
	report := m.Must(t, s.user, "remit doctor --runtime "+s.runtime+" >report || { cat report; false; }; tr -s ' ' <report")
	t.Log("\n" + report)
	limits := []string{"cpus", "memory", "pids"}
	if s.limitsDisk {
		limits = append(limits, "disk")
	} else {
		expect.Contains(t, report, "no limit on disk")
	}
	for _, limit := range limits {
		expect.Contains(t, report, "ok "+s.runtime+" the limit on "+limit+" holds")
	}
}

func (s setUp) testRun(t *testing.T, m *guest.Machine) {
	result := m.Login(t, s.user, `cd "$(mktemp -d ~/project.XXXX)"; echo readable >given; cp /mnt/inside.sh .
		ulimit -S -n 1024
		remit run -f /mnt/resources.yaml -v "$PWD:/workspace" -- bash inside.sh
		echo "status $?, and the new file is $(stat -c %U made)'s"`)
	expect.Contains(t, result.Output,
		"remit: using "+s.runtime+"\n",
		"user: agent\n",
		"home: /home/agent /home/agent writable\n",
		"privileges: 0000000000000000 0000000000000000 1 2\n",
		"limits: 134217728 64 90000 100000\n",
		"first to be killed: 1000\n",
		"open files: plenty\n",
		"signals: delivered\n",
		"mount: readable\n",
		"connector: the key arrived\n",
		"Remit-Code: host_not_allowed",
		"killed as memory ran out",
		"status 137, and the new file is "+s.user+"'s",
	)
}

// A session's files must pass from one sandbox to the next, whichever users the engine maps.
func (s setUp) testDisks(t *testing.T, m *guest.Machine) {
	output := m.Must(t, s.user, `data=$(mktemp -d ~/broker.XXXX)
		remit serve --data-dir "$data" --runtime `+s.runtime+` --warm 0 2>"$data.log" &
		trap 'kill $!; wait' EXIT
		until grep -qs listening "$data.log"; do kill -0 $!; sleep 1; done
		export REMIT_URL=http://127.0.0.1:7400 REMIT_TOKEN=$(cat "$data/admin.token")
		profile() { echo "{kind: Profile, name: default, scope: default, limits: {disk: 1Gi, connections: $1}}" | remit apply -f -; }
		profile 1
		session=$(remit session open)
		remit exec "$session" -- sh -c 'echo kept >file; mkdir -p ~/locked/deep; chmod 0 ~/locked'
		remit session pause "$session"
		profile 2
		remit exec "$session" -- sh -c 'echo "woken: $(cat file)"; echo more >>file'
		remit run --from "$session" -- sh -c 'echo forked: $(cat file; stat -c "%a %U" ~/locked)'
		remit session end "$session"
		echo "left: $(ls "$data/volumes" | grep -c vol_)"`)
	expect.Contains(t, output, "remit: woke the session", "woken: kept\n", "forked: kept more 0 agent\n", "left: 0")
}

// Only a broker that gives a sandbox a disk of its own can give it root.
func (s setUp) testRoot(t *testing.T, m *guest.Machine) {
	result := m.Login(t, s.user, `echo '{kind: Profile, name: default, scope: default, root: true, limits: {disk: 1Gi}}' >root.yaml
		remit run -f root.yaml -- sudo sh -c 'touch /usr/bin/added; echo "added by: $(stat -c %U /usr/bin/added)"; cat /proc/1/environ'
		ls /usr/bin/added`)
	if !s.limitsDisk {
		expect.Contains(t, result.Output, "a sandbox cannot have root here")
		return
	}
	expect.Contains(t, result.Output, "added by: root\n", "/proc/1/environ: Permission denied", "cannot access '/usr/bin/added'")
}

// Podman's Docker API takes the name of any OCI runtime, and uses its own.
func (s setUp) testIgnoredOCIRuntime(t *testing.T, m *guest.Machine) {
	result := m.Login(t, s.user, `echo '{kind: Profile, name: default, scope: default, ociRuntime: runsc}' >runsc.yaml
		remit run -f runsc.yaml -- true`)
	expect.Equal(t, "status", result.Status, 125)
	expect.Contains(t, result.Output, "runsc", "containers.conf")
}

func testWithoutUserNamespaces(t *testing.T, m *guest.Machine) {
	before := m.Root(t, "sysctl --values user.max_user_namespaces; sysctl --quiet user.max_user_namespaces=0")
	t.Cleanup(func() { m.Root(t, "sysctl user.max_user_namespaces="+before) })
	result := m.Login(t, ordinary, "remit run -- true")
	expect.Equal(t, "status", result.Status, 125)
	expect.Contains(t, result.Output, "no runtime can be used", "user.max_user_namespaces", "podman.socket")
	result = m.Login(t, ordinary, `cd "$(mktemp -d)"; remit run --here -- touch ran; echo "status $?, files: $(ls | wc -l)"`)
	expect.Contains(t, result.Output, "user.max_user_namespaces", "status 125, files: 0")

	// This kernel lacks Ubuntu's restriction, so only the loading of the profile that lifts it can be tested.
	expect.Contains(t, m.Root(t, "grep remit /sys/kernel/security/apparmor/profiles"), "remit (unconfined)", "remit-runner (unconfined)")
}
