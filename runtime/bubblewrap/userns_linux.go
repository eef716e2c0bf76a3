package bubblewrap

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/remit-exec/remit/internal/lib/userns"
)

// checkUserNamespaces tries bwrap as an ordinary user needs it, so that `auto` does not choose a runtime on which every
// session would fail.
func checkUserNamespaces(ctx context.Context, bwrap string) error {
	output, err := exec.CommandContext(ctx, bwrap,
		"--unshare-user", "--unshare-net", "--ro-bind", "/", "/", bwrap, "--version").CombinedOutput()
	if err == nil {
		return nil
	}
	return fmt.Errorf("this user cannot make a sandbox (%s); %s", strings.TrimSpace(string(output)), remedy("/proc/sys"))
}

// remedy takes the folder that has the kernel's settings.
func remedy(settings string) string {
	return userns.Remedy(settings, "Install Remit's .deb, which has one, or run `sudo apt install apparmor-profiles && "+
		"sudo apparmor_parser -r /usr/share/apparmor/extra-profiles/bwrap-userns-restrict`")
}
