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
	value   = `[^` + special + `]+`
)

// Each pattern keeps its two groups, and loses what is between them.
var patterns = sync.OnceValue(func() []*regexp.Regexp {
	return []*regexp.Regexp{
		regexp.MustCompile(`(?i)(\b(?:bearer|authorization: *(?:basic|token)) +)` + value + `()`),
		regexp.MustCompile(`(?i)(` + secretName + `(?:=|"?: +)['"]?)` + value + `()`),
		regexp.MustCompile(`(?i)(--` + secretName + ` +['"]?)[^-` + special + `]` + value + `()`),
		regexp.MustCompile(`(://[^\s/:@]*:)[^/@` + special + `]+(@)`),
		regexp.MustCompile(`()\b(?:remit_[a-z2-7]{40,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|sk-[\w-]{20,}|xox[abprs]-[\w-]{10,}|AKIA[A-Z0-9]{16})()`),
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
