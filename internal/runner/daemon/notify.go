//go:build linux || darwin

package daemon

import (
	"context"
	"html"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/remit-exec/remit/internal/lib/plain"
)

// maxNotified is the longest work that a notification can approve. A desktop may cut off a longer text without a sign.
const maxNotified = 160

// notify shows a question on the owner's desktop, if there is one, until it is answered there or ctx ends.
func notify(ctx context.Context, q Question) (approved, answered bool) {
	title := plain.Line(plain.Cut(q.Scope, 80)) + " asks to use this computer"
	work := plain.Line(q.Action + " " + q.What)
	isWhole := len(work) <= maxNotified && q.Stdin == "" && q.Dir == ""
	if !isWhole || runtime.GOOS == "darwin" {
		work = plain.Cut(work, maxNotified) + "\nSee all of it, and answer, with: remit-runner approve"
	}
	if runtime.GOOS == "darwin" {
		const script = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"
		_ = exec.CommandContext(ctx, "osascript", "-e", script, "--", title, work).Run()
		return false, false
	}
	args := []string{"--app-name=Remit", "--urgency=critical", "--action=deny=Deny"}
	if isWhole {
		args = append(args, "--action=approve=Approve")
	}
	// notify-send reads escapes in the text, and the desktop reads markup.
	args = append(args, "--", title, html.EscapeString(strings.ReplaceAll(work, `\`, `\\`)))
	cmd := exec.CommandContext(ctx, "notify-send", args...)
	cmd.Env = append(os.Environ(), desktopEnv(nil)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) } // at which it takes the notification back
	cmd.WaitDelay = time.Second
	chosen, _ := cmd.Output()
	action := strings.TrimSpace(string(chosen))
	return action == "approve", action == "approve" || action == "deny"
}
