package device

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/lib/plain"
)

// RunnerPath is where the API serves the runner of a platform, which follows it.
const RunnerPath = "/runner/"

// platforms maps those that a runner is built for to what `uname -sm` says there.
var platforms = [][2]string{
	{"linux-amd64", "Linux?x86_64"},
	{"linux-arm64", "Linux?aarch64"},
	{"darwin-amd64", "Darwin?x86_64"},
	{"darwin-arm64", "Darwin?arm64"},
}

// Runners are the programs that the broker offers to devices.
type Runners struct {
	// Own is the runner for the broker's own platform. The others are beside it, as remit-runner-OS-ARCH.
	Own string

	mu    sync.Mutex
	known map[string]Runner
}

// Runner is one of them.
type Runner struct {
	Path, Digest string
	Size         int64
	modified     time.Time
}

// Find returns the runner of a platform such as linux-amd64.
func (r *Runners) Find(platform string) (Runner, bool) {
	if !slices.ContainsFunc(platforms, func(p [2]string) bool { return p[0] == platform }) {
		return Runner{}, false
	}
	f, err := os.Open(filepath.Join(filepath.Dir(r.Own), "remit-runner-"+platform))
	if err != nil && platform == runtime.GOOS+"-"+runtime.GOARCH {
		f, err = os.Open(r.Own)
	}
	if err != nil {
		return Runner{}, false
	}
	defer f.Close()
	info, err := f.Stat()
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.known[f.Name()]; err != nil || (known.Size == info.Size() && known.modified.Equal(info.ModTime())) {
		return known, err == nil
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return Runner{}, false
	}
	if r.known == nil {
		r.known = map[string]Runner{}
	}
	r.known[f.Name()] = Runner{
		Path:     f.Name(),
		Digest:   fmt.Sprintf("%x", sum.Sum(nil)),
		Size:     info.Size(),
		modified: info.ModTime(),
	}
	return r.known[f.Name()], true
}

// InstallerName follows [RunnerPath] where the API serves the [Runners.Installer].
const InstallerName = "install"

// Installer returns a script that fetches the right runner from beside itself, checks its digest, and connects it. Its $0 is
// its own URL, and its arguments are the token and any flags. lacking are the platforms that it has no runner for.
func (r *Runners) Installer() (script string, lacking []string) {
	var cases strings.Builder
	for _, platform := range platforms {
		if runner, found := r.Find(platform[0]); found {
			fmt.Fprintf(&cases, "%s) platform=%s digest=%s ;;\n", platform[1], platform[0], runner.Digest)
		} else {
			lacking = append(lacking, platform[0])
		}
	}
	// It ends with no line feed, since the shell that fetches it would drop one.
	return `case $(uname -sm) in
` + cases.String() + `*) echo "The broker has no runner for $(uname -sm)." >&2; exit 1 ;;
esac
runner=$HOME/.local/bin/remit-runner
mkdir -p "$HOME/.local/bin"
curl -fsSL ${REMIT_CA_FILE:+--cacert "$REMIT_CA_FILE"} -o "$runner.part" "${0%/*}/$platform"
case $( (sha256sum || shasum -a 256) <"$runner.part" 2>/dev/null) in
$digest*) ;;
*) rm "$runner.part"; echo "That is not the runner that the invitation names. Ask for a new one." >&2; exit 1 ;;
esac
chmod +x "$runner.part"
"$runner.part" enrol "$@" || { rm "$runner.part"; exit 1; }
mv "$runner.part" "$runner"
exec "$runner" connect "$1" --install`, lacking
}

// Command returns one line that fetches the installer from the broker at url, checks its digest and runs it. The line holds
// that digest and the installer holds the runners', so it trusts whoever passed it on, and not the network.
func (r *Runners) Command(url, token string) (command string, lacking []string) {
	installer, lacking := r.Installer()
	script := fmt.Sprintf(`s=$(curl -fsSL ${REMIT_CA_FILE:+--cacert "$REMIT_CA_FILE"} "$0"); `+
		`case $(printf %%s "$s" | (sha256sum || shasum -a 256) 2>/dev/null) in %x*) eval "$s";; esac; `+
		`echo "That is not the runner that the invitation names. Ask for a new one." >&2; exit 1`,
		sha256.Sum256([]byte(installer)))
	return plain.Shell([]string{"sh", "-ec", script, strings.TrimRight(url, "/") + RunnerPath + InstallerName, token}), lacking
}
