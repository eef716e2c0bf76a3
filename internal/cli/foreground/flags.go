package foreground

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duration"
)

// Flags are the options that every way of running a command shares.
type Flags struct {
	env     []string
	workDir string
	device  string
	user    string
	timeout time.Duration
	// TTY asks for a terminal.
	TTY bool
}

// Register adds the flags to a set, in which the first other word then starts the command.
func (f *Flags) Register(set *pflag.FlagSet) {
	set.SetInterspersed(false)
	set.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, as `K=V`, or as K to pass on this process's")
	set.StringVarP(&f.workDir, "workdir", "w", "", "run in `DIR` (default the work directory)")
	set.StringVar(&f.device, "device", "", "run on this device in the session's scope")
	set.StringVarP(&f.user, "user", "u", "", "run as agent (the default), or as root if the profile has root")
	set.Var((*duration.Flag)(&f.timeout), "timeout", "kill the command after this long, such as 90s")
	set.BoolVarP(&f.TTY, "tty", "t", false, "run on a terminal")
}

// Request returns the request for argv.
func (f *Flags) Request(argv []string) (client.ExecRequest, error) {
	req := client.ExecRequest{
		Argv:    argv,
		Device:  f.device,
		Cwd:     f.workDir,
		User:    client.User(f.user),
		Timeout: client.Duration(f.timeout),
		Env:     map[string]string{},
	}
	if len(argv) == 0 {
		return req, errors.New("no command given; put it after --")
	}
	for _, entry := range f.env {
		name, value, found := strings.Cut(entry, "=")
		if !found {
			value, found = os.LookupEnv(name)
			if !found {
				return req, fmt.Errorf("-e %s: that variable is not set here; write -e %[1]s=VALUE", name)
			}
		}
		req.Env[name] = value
	}
	return req, CheckText(req)
}

// CheckText refuses bytes that JSON would silently replace.
func CheckText(req client.ExecRequest) error {
	texts := append([]string{req.Command, req.Cwd}, req.Argv...)
	for _, value := range req.Env {
		texts = append(texts, value)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return errors.New("the command, its folder or a variable is not UTF-8; pass such bytes on stdin")
		}
	}
	return nil
}
