package opencode

import (
	_ "embed"
	"encoding/json"
	"strings"
)

//go:embed plugin.js
var plugin string

// Plugin returns the plugin, which asks the hook that argv starts.
func Plugin(argv []string) string {
	command, _ := json.Marshal(argv) // strings always can be
	return strings.Replace(plugin, `["remit", "hook", "opencode"]`, string(command), 1)
}
