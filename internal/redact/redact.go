// Package redact takes what looks like a credential out of a command before it is audited. It goes
// by shape, so it catches accidents and not intent.
package redact

import (
	"regexp"
	"sync"
)

const (
	secretName = `[\w-]*(?:secret|token|passw(?:or)?d|api[_-]?key|access[_-]?key)[\w-]*`
	// special ends a value wherever a shell would expand or run something, so that no command can
	// hide from the log inside one.
	special = "\\s'\"`$;&|<>()"
	bare    = `[^` + special + `]+`
	// named is what comes before a secret that is assigned, or given to a flag.
	named = `(?:^|\s)(?:` + secretName + `=|--` + secretName + ` +)`
)

var token = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`()\b(?:remit_[a-z2-7]{40,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|sk-[\w-]{20,}|xox[abprs]-[\w-]{10,}|AKIA[A-Z0-9]{16})()`)
})

// Each pattern keeps its two groups, and loses what is between them.
var patterns = sync.OnceValue(func() []*regexp.Regexp {
	return []*regexp.Regexp{
		// The opening quote may really be a closing one, so even here a value holds nothing that runs.
		regexp.MustCompile(`(?i)(` + named + `')[^'\n;&|(` + "`" + `]+(')`),
		regexp.MustCompile(`(?i)(` + named + `")[^"\n;&|($` + "`" + `]+(")`),
		regexp.MustCompile(`(?i)(\b(?:bearer|authorization: *(?:basic|token)) +)` + bare + `()`),
		regexp.MustCompile(`(?i)(` + secretName + `(?:=|"?: +)['"]?)` + bare + `()`),
		regexp.MustCompile(`(?i)(--` + secretName + ` +['"]?)[^-` + special + `]` + bare + `()`),
		regexp.MustCompile(`(\b(?:curl|wget)\b[^;&|\n]*\s(?:-u|--user)[ =]?['"]?[\w.@-]+:)` + bare + `()`),
		regexp.MustCompile(`(://[^\s/:@]*:)[^/` + special + `]+(@)`),
		token(),
		regexp.MustCompile(`(-----BEGIN [A-Z ]*PRIVATE KEY-----\s*)(?:[A-Za-z0-9+/=]+\r?\n)+(-----END)`),
	}
})

// Command returns text without the credentials in it.
func Command(text string) string {
	for _, pattern := range patterns() {
		text = pattern.ReplaceAllString(text, "${1}[redacted]${2}")
	}
	return text
}

// Token returns text without the tokens that have a well-known prefix.
func Token(text string) string { return token().ReplaceAllString(text, "[redacted]") }
