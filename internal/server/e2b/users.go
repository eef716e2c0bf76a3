package e2b

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/service/session"
)

// At E2B, commands run as "user", in that user's home. So in a sandbox that is opened here, that is another name of the
// agent, and its home is another path of the work directory.
const (
	usualUser = "user"
	rootUser  = string(client.UserRoot)
)

func isUsual(user string) bool { return user == "" || user == usualUser || user == layout.User }

// checkUser refuses any other user than the usual one, unless the session has root.
func checkUser(in session.Ref, user string) error {
	if isUsual(user) {
		return nil
	}
	return in.CheckRoot(session.Where{Side: client.SideExec})
}

// runAs has a command run as a user.
func runAs(req client.ExecRequest, user string) client.ExecRequest {
	switch {
	case isUsual(user):
	case user == rootUser:
		req.User = client.UserRoot
	case req.Command != "":
		req.Argv = []string{layout.Sudo, "--user", user, "--", "sh", "-c", req.Command}
		req.Command = ""
	default:
		req.Argv = append([]string{layout.Sudo, "--user", user, "--"}, req.Argv...)
	}
	return req
}

// ownedByRoot reports whether what the call writes is to be root's. It refuses a third user.
func (c call) ownedByRoot() (bool, error) {
	if isUsual(c.user) || c.user == rootUser {
		return c.user == rootUser, nil
	}
	return false, unsupported(fmt.Sprintf("write files as the user %.40q", c.user), "Write them as user or as root, and run chown.")
}

// dirs returns the home of the call's user, and where its relative paths start.
func (c call) dirs() (home, start string) {
	sdk := c.in.SDK()
	home, start = c.in.Dirs()
	switch {
	case c.user == rootUser:
		home, start = layout.RootHome, layout.RootHome
	case sdk.UserAlias != "":
		start = layout.AliasHome(sdk.UserAlias)
	}
	return home, cmp.Or(sdk.Launch.Dir, start)
}

// resolve makes a path absolute, as the caller's commands would.
func (c call) resolve(name string) string {
	home, start := c.dirs()
	if rest, atHome := strings.CutPrefix(name+"/", "~/"); atHome {
		return path.Join(home, rest)
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return cmp.Or(path.Join(start, name), ".")
}

// at returns a file by the path that policy and the audit log know.
func (c call) at(name string) files.Path {
	return files.Path{SessionID: c.in.ID, Path: layout.Unalias(c.resolve(name), c.in.SDK().UserAlias)}
}

// spellLike returns a path in the work directory by way of the alias's home, if another path is spelled so.
func (c call) spellLike(other, name string) string {
	alias := c.in.SDK().UserAlias
	if layout.Unalias(other, alias) == other || !tree.Within(layout.WorkDir, name) {
		return name
	}
	return layout.AliasHome(alias) + strings.TrimPrefix(name, layout.WorkDir)
}
