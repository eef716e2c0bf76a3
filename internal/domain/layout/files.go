package layout

import (
	"fmt"
	"io/fs"
	"strings"
)

// Hostname is the host name of every sandbox.
const Hostname = "sandbox"

// Writable returns the places that a sandbox's user can write to, with their modes.
func Writable() map[string]fs.FileMode {
	return map[string]fs.FileMode{WorkDir: 0o755, Home: 0o700, Run: 0o700, Temp: 0o777 | fs.ModeSticky}
}

// Account is the user that a sandbox's commands run as.
type Account struct {
	UID, GID int
	// Alias is another name of the user, or "". Its home shows the work directory.
	Alias string
}

// AliasHome returns the home of a user's other name.
func AliasHome(alias string) string { return "/home/" + alias }

// Unalias spells a path in an alias's home as one in the work directory. alias may be empty.
func Unalias(path, alias string) string {
	rest, isBeneath := strings.CutPrefix(path, AliasHome(alias))
	if alias == "" || !isBeneath || (rest != "" && rest[0] != '/') {
		return path
	}
	return WorkDir + rest
}

// Users returns the account's lines in /etc/passwd. The alias is first, since that is the name that programs show.
func (a Account) Users() (lines string) {
	if a.Alias != "" {
		lines = fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", a.Alias, a.UID, a.GID, AliasHome(a.Alias))
	}
	return lines + fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", User, a.UID, a.GID, Home)
}

// Groups returns the account's lines in /etc/group.
func (a Account) Groups() (lines string) {
	if a.Alias != "" {
		lines = fmt.Sprintf("%s:x:%d:\n", a.Alias, a.GID)
	}
	return lines + fmt.Sprintf("%s:x:%d:\n", User, a.GID)
}

// NetworkFiles returns, by path, the files that name a sandbox's host and its name server.
func NetworkFiles() map[string]string {
	return map[string]string{
		"/etc/hosts":       "127.0.0.1 localhost " + Hostname + "\n::1 localhost\n",
		"/etc/resolv.conf": "nameserver 127.0.0.1\n",
	}
}

// SystemFiles returns, by path, the files that name a sandbox's user and host and lead programs to
// the gate. They replace the image's, whose other users nobody can become in a sandbox without root.
func SystemFiles(user Account) map[string]string {
	// On a rootless engine the sandbox's user has root's id, and some programs then look for the home of "root".
	rootHome := RootHome
	if user.UID == 0 {
		rootHome = Home
	}
	files := NetworkFiles()
	files["/etc/passwd"] = user.Users() + "root:x:0:0::" + rootHome + ":/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
	files["/etc/group"] = user.Groups() + "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"
	files["/etc/ssh/ssh_config"] = "Include " + SSHConfig + "\n"
	return files
}
