// Package plain keeps other people's text from acting on a terminal or passing for more than it is.
package plain

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
)

// Line escapes what is not printable: line breaks, terminal escapes, and marks that reorder text.
func Line(s string) string { return escape(s, "") }

// Text is like [Line], but keeps line breaks and tabs.
func Text(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Lines is like [Line], but keeps line breaks, and indents every line after the first. A tab becomes four spaces.
func Lines(s, indent string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i := range lines {
		lines[i] = Line(strings.ReplaceAll(lines[i], "\t", "    "))
	}
	return strings.Join(lines, "\n"+indent)
}

// Cut shortens s to at most n bytes and an ellipsis, as valid UTF-8.
func Cut(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "") + "…"
}

var bareWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// Shell writes words as a shell would read them back.
func Shell(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !bareWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Count returns a number of things, whose plural ends in s.
func Count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return strconv.Itoa(n) + " " + thing + "s"
}

// A returns a noun with its indefinite article.
func A(noun string) string {
	if strings.IndexAny(noun, "aeiou") == 0 {
		return "an " + noun
	}
	return "a " + noun
}

// OnOff names the position of a switch.
func OnOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// Bytes words an amount of data, such as 1.5 MiB.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
