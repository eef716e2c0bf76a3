package exec

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
)

const (
	// maxWord is the longest argument or variable that Linux passes to a program, less a little.
	maxWord  = 128<<10 - 8
	maxWords = 1 << 20
	maxStdin = 1 << 20
)

func check(req client.ExecRequest) error {
	switch {
	case (req.Command == "") == (len(req.Argv) == 0):
		return fault.Invalid("give either command or argv")
	case len(req.Argv) > 0 && req.Argv[0] == "":
		return fault.Invalid("the first word of argv is empty")
	case req.User != "" && req.User != client.UserAgent && req.User != client.UserRoot:
		return fault.Invalid("%.80q is not a user; give agent or root", req.User)
	case req.Detach && req.Attach:
		return fault.Invalid("give detach or attach, not both")
	case strings.ContainsFunc(req.IdempotencyKey, func(r rune) bool { return r < ' ' }):
		return fault.Invalid("the idempotency key holds a control character")
	case len(req.Stdin) > maxStdin:
		return fault.New(client.CodeTooLarge, "stdin is %d bytes, and a request carries at most %d", len(req.Stdin),
			maxStdin)
	}
	words := append([]string{req.Command, req.Cwd}, req.Argv...)
	for name, value := range req.Env {
		if name == "" || strings.Contains(name, "=") {
			return fault.Invalid("%.80q is not the name of a variable", name)
		}
		words = append(words, name+"="+value)
	}
	total := 0
	for _, word := range words {
		if strings.ContainsRune(word, 0) {
			return fault.Invalid("a command, argument, folder or variable cannot hold a NUL byte")
		}
		total += len(word) + 1
		if len(word) > maxWord || total > maxWords {
			return fault.New(client.CodeTooLarge,
				"shell text, an argument or a variable can be up to 128 KiB long, and all together up to 1 MiB")
		}
	}
	return nil
}

// command returns what the runner is sent. The session's own variables come first, so that the
// request can override them.
func (r *run) command() *devicelink.Command {
	req := r.request
	env := []string{layout.EnvSession + "=" + r.work.ID}
	if r.work.Profile.RunMode != client.ModeSandbox {
		env = append(env, layout.EnvSide+"="+string(req.Side))
		if req.Side == client.SideAgent {
			env = append(env, "SHELL="+layout.Shim)
		}
	}
	dir := req.Cwd
	if alias := r.work.SDK().UserAlias; alias != "" && req.Side == client.SideExec && req.Device == "" && !path.IsAbs(dir) {
		dir = path.Join(layout.AliasHome(alias), dir)
	}
	for _, name := range slices.Sorted(maps.Keys(req.Env)) {
		env = append(env, name+"="+req.Env[name])
	}
	return &devicelink.Command{
		Shell: req.Command, Argv: req.Argv, Dir: dir, Env: env, Stdin: []byte(req.Stdin), OpenStdin: req.OpenStdin,
		Terminal: (*devicelink.TerminalSize)(req.Terminal), Timeout: time.Duration(req.Timeout), Watch: r.watch,
		AsRoot: req.User == client.UserRoot, Reversible: r.reversible && r.work.Kind().HasOwner,
	}
}
