# METADATA
# title: Which files are secret
# description: The same for commands and for the file API. It goes by the path alone.
package remit.secrets

# METADATA
# description: The denials for some uses of files, in a place.
denials(files, place) := {_denial(file) |
	some file in files
	file.action in _guarded[place.kind]
	secret(file, place.home)
}

# A sandbox's files are its own to change.
_guarded := {"sandbox": {"read", "mention"}, "device": {"read", "mention", "write", "remove"}}

_denial(file) := {
	"code": "remit_secret",
	"message": $"{file.path} holds Remit's own keys or tokens",
	"hint": "No command needs them.",
} if {
	_remits(lower(file.path))
} else := {
	"code": "secret_file",
	"message": $"{file.path} {_is(file)} a secret file, which this would {_verbs[file.action]}",
	"hint": "Work without its values: read an example file, or let the program that needs it load it.",
	"liftable": true,
}

default _is(_) := "is"

_is(file) := "may be" if file.pattern

_verbs := {"read": "read", "mention": "hand to a program", "write": "change", "remove": "remove"}

# METADATA
# description: A file is secret by its name, by its folder, or because its wildcards could match one that is.
# scope: document
secret(file, home) if {
	path := lower(file.path)
	_by_path(path, lower(home))
	not regex.match(_harmless, path)
} else if {
	file.recursive
	strings.any_suffix_match(lower(file.path), _folders)
} else if {
	file.recursive
	file.path == $"{home}/.docker"
} else if {
	file.pattern
	regex.match(file.pattern, regex.replace(file.path, `[^/]*$`, ".env"))
} else if {
	file.pattern
	some sample in _samples
	regex.match(file.pattern, concat("/", [home, sample]))
}

_samples := [
	".ssh/id_rsa", ".aws/credentials", ".kube/config", ".docker/config.json", ".cargo/credentials.toml",
	".config/gh/hosts.yml", ".config/gcloud/credentials.db", ".netrc",
]

_by_path(path, home) if {
	regex.match(_names, path)
} else if {
	strings.any_suffix_match(path, _stores)
} else if {
	path == concat("/", [home, ".npmrc"]) # a project's own is mostly settings
} else if {
	_remits(path)
}

_remits(path) if regex.match(`/(admin\.token|(audit|link|vault)\.key)$|^/run/remit/snapshots`, path)

_remits(path) if regex.match(`/\.local/state/remit(/|$)|/state/remit/(broker|device|local)(/|$)`, path)

_names := concat("|", [
	`\.env$|/\.env\.[^/]*$|\.secrets[^/]*$|/id_(rsa|dsa|ecdsa|ed25519)$`,
	`/\.ssh/|/\.aws/(sso|cli)/cache|/\.gnupg/private|/legacy_credentials`,
])

_harmless := concat("|", [
	`[./_-](example|sample|template|tmpl|dist|schema|baseline)(\.[^/]*)?$`,
	`/(process|import\.meta|deno|bun|os)\.env$`,
	`/\.ssh/(.*\.pub|config.*|known_hosts.*|authorized_keys.*|allowed_signers)$`,
])

_stores := [
	"/.aws/credentials", "/.azure/accesstokens.json", "/.azure/msal_token_cache.json", "/.kube/config",
	"/gcloud/credentials.db", "/gcloud/access_tokens.db", "/gcloud/application_default_credentials.json",
	"/.docker/config.json", "/containers/auth.json", "/.pypirc", "/.gem/credentials",
	"/.cargo/credentials", "/.cargo/credentials.toml", "/.terraform.d/credentials.tfrc.json",
	"/.netrc", "/.git-credentials", "/gh/hosts.yml", "/.pgpass", "/.vault-token",
	"/.claude/.credentials.json", "/opencode/auth.json", "/.codex/auth.json",
]

_folders := ["/.ssh", "/.aws", "/.azure", "/.config/gcloud", "/.kube", "/.gnupg", "/.config/gh"]
