//go:build linux

package sudo

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/runner/process"
)

const usage = "usage: sudo [-u USER] [-g GROUP] [-i | -s] [NAME=VALUE...] COMMAND [ARGUMENT...]"

// errNothingToRun is for the options that only concern the password, which this sudo never asks for.
var errNothingToRun = errors.New("nothing to run")

var assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)

type options struct {
	user, group  string
	login, shell bool
	onlyPassword bool
	variables    []string
	argv         []string
}

func parseOptions(args []string) (o options, _ error) {
	flags := pflag.NewFlagSet("sudo", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetInterspersed(false)
	flags.StringVarP(&o.user, "user", "u", "root", "")
	flags.StringVarP(&o.group, "group", "g", "", "")
	flags.BoolVarP(&o.login, "login", "i", false, "")
	flags.BoolVarP(&o.shell, "shell", "s", false, "")
	for short, long := range map[string]string{"v": "validate", "k": "reset-timestamp", "K": "remove-timestamp"} {
		flags.BoolVarP(&o.onlyPassword, long, short, false, "")
	}
	// These ask for what it does anyway. Every variable is kept, since programs need them to trust the gate.
	for short, long := range map[string]string{"n": "non-interactive", "H": "set-home", "S": "stdin", "A": "askpass"} {
		flags.BoolP(long, short, false, "")
	}
	flags.StringP("prompt", "p", "", "")
	flags.VarPF(new(ignored), "preserve-env", "E", "").NoOptDefVal = "all"
	if err := flags.Parse(args); err != nil {
		return o, fmt.Errorf("%w\n%s", err, usage)
	}
	for o.argv = flags.Args(); len(o.argv) > 0 && assignment.MatchString(o.argv[0]); o.argv = o.argv[1:] {
		o.variables = append(o.variables, o.argv[0])
	}
	return o, nil
}

// ignored is a flag whose value does not matter.
type ignored struct{}

func (*ignored) String() string   { return "" }
func (*ignored) Set(string) error { return nil }
func (*ignored) Type() string     { return "list" }

// parse returns what a command line asks for.
func parse(args []string) (launch process.Launch, _ error) {
	o, err := parseOptions(args)
	switch {
	case err != nil:
		return launch, err
	case o.login || o.shell:
		o.argv = o.inShell()
	case len(o.argv) == 0 && o.onlyPassword:
		return launch, errNothingToRun
	case len(o.argv) == 0:
		return launch, errors.New(usage)
	}
	account, ids, err := o.lookUp()
	if err != nil {
		return launch, err
	}
	program, err := exec.LookPath(o.argv[0])
	if err != nil {
		return launch, fmt.Errorf("%s: command not found", o.argv[0])
	}
	dir, err := os.Getwd()
	if home, err := os.Stat(account.HomeDir); o.login && err == nil && home.IsDir() {
		dir = account.HomeDir
	}
	// Only an exec.Cmd keeps the last of each name.
	variables := exec.Cmd{Env: slices.Concat(os.Environ(), []string{
		"HOME=" + account.HomeDir, "USER=" + account.Username, "LOGNAME=" + account.Username,
		"SUDO_USER=" + os.Getenv("USER"), fmt.Sprint("SUDO_UID=", os.Getuid()), fmt.Sprint("SUDO_GID=", os.Getgid()),
	}, o.variables)}
	launch = process.Launch{Program: program, Argv: o.argv, Env: variables.Environ(), Dir: dir, User: ids}
	if !utf8.ValidString(strings.Join(slices.Concat(launch.Argv, launch.Env, []string{dir}), "")) { // JSON would change it
		return launch, errors.New("an argument, a variable or the folder's name is not UTF-8; use a script")
	}
	return launch, err
}

// inShell returns the command line of a shell, which runs the command if there is one.
func (o options) inShell() []string {
	argv := []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	if o.login {
		argv = append(argv, "-l")
	}
	if len(o.argv) > 0 {
		argv = append(argv, "-c", `"$@"`, "sudo")
	}
	return append(argv, o.argv...)
}

// lookUp finds the user and the group, each of which is a name, or # and a number.
func (o options) lookUp() (*user.User, *syscall.Credential, error) {
	account, err := user.Lookup(o.user)
	if id, isNumber := strings.CutPrefix(o.user, "#"); isNumber {
		account, err = user.LookupId(id)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("unknown user %s", o.user)
	}
	groupID, isNumber := strings.CutPrefix(cmp.Or(o.group, "#"+account.Gid), "#")
	if !isNumber {
		group, err := user.LookupGroup(o.group)
		if err != nil {
			return nil, nil, fmt.Errorf("unknown group %s", o.group)
		}
		groupID = group.Gid
	}
	others, _ := account.GroupIds() // an image need have no file of groups
	var ids []uint32
	for _, text := range append([]string{account.Uid, groupID}, others...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, nil, fmt.Errorf("%q is not the id of a user or a group", text)
		}
		ids = append(ids, uint32(id))
	}
	return account, &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}
