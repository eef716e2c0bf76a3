package e2b

import (
	"net/http"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// missingFeatures says what Remit does in place of a part of E2B, by a word in its path.
var missingFeatures = []struct{ pathWord, feature, hint string }{
	{"tags", "tag templates", "Give each version a name of its own."},
	{"templates", "manage templates through this route", "`remit template list` and `remit get profiles` list them."},
	{"default-templates", "list templates", "`remit get profiles` lists them."},
	{"metrics", "measure several sandboxes in one call", "Use each one's getMetrics."},
	{"logs", "keep a sandbox's system log", "`remit audit list --session ID` shows what it did."},
	{"events", "list a sandbox's events here", "`remit events` follows them."},
	{"volumes", "have volumes", "The service administrator can give a profile mounts."},
	{"secrets", "put secrets into sandboxes", "Use a connector, whose secret stays in the broker."},
	{"teams", "have teams", "A token belongs to an org."},
	{"files", "compose files", "Use files.write."},
}

func errLacking(r *http.Request) error {
	for _, missing := range missingFeatures {
		if slices.Contains(strings.Split(r.URL.Path, "/"), missing.pathWord) {
			return unsupported(missing.feature, missing.hint)
		}
	}
	return fault.WithHint(fault.New(client.CodeNotSupported, "Remit does not have E2B's %s %.100s", r.Method, r.URL.Path),
		"Its manual lists what works, under E2B's SDK.")
}

func unsupported(what, instead string) error {
	return fault.WithHint(fault.New(client.CodeNotSupported, "Remit does not %s", what), instead)
}

// The ports of E2B's own servers in a sandbox.
const envdPort, interpreterPort = "49983", "49999"

var errNoInterpreter = unsupported("have E2B's code interpreter", "Write the code to a file, and run that with commands.run.")

func errOtherPort(port string) error {
	if port == interpreterPort {
		return errNoInterpreter
	}
	return unsupported("serve a sandbox's ports at this address", "Use the host name that getHost returns.")
}
