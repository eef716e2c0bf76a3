package confinement

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/domain/layout"
)

// harmlessVariable matches those that describe the person's language, terminal and toolchains, and never hold a secret.
var harmlessVariable = regexp.MustCompile(`^(` + strings.Join([]string{
	`USER|LOGNAME|LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLORTERM|TERM_PROGRAM|NO_COLOR|EDITOR|VISUAL|PAGER`,
	`NVM_DIR|NVM_BIN|VOLTA_HOME|PYENV_ROOT|PYENV_VERSION|VIRTUAL_ENV|CONDA_PREFIX|RBENV_ROOT|RBENV_VERSION`,
	`RUSTUP_HOME|RUSTUP_TOOLCHAIN|ASDF_DIR|ASDF_DATA_DIR|JAVA_HOME|GOROOT|DOTNET_ROOT`,
}, "|") + `)$`)

// env returns the variables that every command gets.
func (s Spec) env(home string) []string {
	var env []string
	if zone := timeZone(); zone != "" {
		env = append(env, "TZ="+zone)
	}
	env = append(env, "LC_CTYPE=C.UTF-8", "GIT_CONFIG_SYSTEM="+gitConfigFile)
	for _, entry := range s.OwnerEnv {
		name, _, _ := strings.Cut(entry, "=")
		if harmlessVariable.MatchString(name) || slices.Contains(s.Env, name) {
			env = append(env, entry)
		}
	}
	// What commands install goes last, so that it cannot pose as one of the machine's programs.
	path := s.path() + ":" + filepath.Join(home, installPrefix, "bin")
	return append(env, "PATH="+path, "HOME="+home)
}

// installPrefix is where, beneath their home, commands can install programs. The owner's ~/.local/bin may be mounted
// read-only over the usual place.
const installPrefix = ".installed"

func (s Spec) path() string { return cmp.Or(s.ownerVariable("PATH"), layout.SystemPath) }

func (s Spec) ownerVariable(name string) (value string) {
	for _, entry := range s.OwnerEnv {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

// timeZone returns the name of the machine's, or "".
func timeZone() string {
	target, _ := os.Readlink("/etc/localtime")
	_, zone, _ := strings.Cut(target, "zoneinfo/")
	return zone
}
