// Package document reads YAML and JSON files into structs, strictly and as people save them. Every
// complaint has a line.
package document

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/remit-exec/remit/internal/lib/textfile"
)

// maxComplaints bounds the complaints about one file, as nobody reads more.
const maxComplaints = 20

// maxMarks bounds the values in a file. A value can be written in two bytes, and takes a hundred times that to parse.
const maxMarks = 200_000

// countMarks counts the punctuation that may begin a value, and so gives an upper bound on the values.
func countMarks(data []byte) (n int) {
	for _, mark := range []string{"\n", ",", ":", "[", "{", "- ", "-\t", "?", "\u0085", "\u2028", "\u2029"} {
		n += bytes.Count(data, []byte(mark))
	}
	return n
}

// File is a parsed file, and the complaints about it so far.
type File struct {
	name       string
	complaints []string
	warnings   []string
	// faultyField is the first that a complaint has named.
	faultyField string
	// budget counts down the values visited, which aliases could otherwise multiply without end.
	budget int

	// Documents are the mappings in the file. Empty documents are left out, and a list counts as its items.
	Documents []*Document
}

// Document is one mapping in a file.
type Document struct {
	file  *File
	node  *yaml.Node
	lines map[string]int
}

// Parse parses data, which complaints call name. Check [File.Err].
func Parse(name string, data []byte) *File {
	f := &File{name: name, budget: 10*len(data) + 1000}
	data = textfile.Decode(data)
	data = bytes.ReplaceAll(data, []byte("\n"+textfile.Mark), []byte("\n")) // left by joining files
	data = textfile.UnixLines(data)
	if countMarks(data) > maxMarks {
		f.complain(1, "the file has more than %d lines, items and fields; split it", maxMarks)
		return f
	}
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			f.complain(i+1, "this is not UTF-8 text; save the file as UTF-8")
			return f
		}
	}
	if !f.parseJSON(data) {
		f.parseYAML(data)
	}
	return f
}

func (f *File) add(node *yaml.Node) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		item = resolve(item)
		switch {
		case item.Kind == yaml.MappingNode:
			f.Documents = append(f.Documents, &Document{file: f, node: item, lines: map[string]int{}})
		case !isNull(item):
			f.complain(item.Line, "expected fields, as in `name: value`")
		}
	}
}

func (f *File) complain(line int, format string, args ...any) {
	switch n := len(f.complaints); {
	case n < maxComplaints:
		f.complaints = append(f.complaints, fmt.Sprintf("%s:%d: %s", f.name, line, fmt.Sprintf(format, args...)))
	case n == maxComplaints:
		f.complaints = append(f.complaints, "and more")
	}
}

// Err returns the complaints, one to a line, or nil.
func (f *File) Err() error {
	if len(f.complaints) == 0 {
		return nil
	}
	return errors.New(strings.Join(f.complaints, "\n"))
}

// FaultyField returns the first field that there is a complaint about, or "".
func (f *File) FaultyField() string { return f.faultyField }

// Complain records a complaint about a field such as "egress.hosts[1]", at its line or else at the
// document's first.
func (d *Document) Complain(field, format string, args ...any) {
	d.file.faultyField = cmp.Or(d.file.faultyField, field)
	d.file.complain(d.lineOf(field), format, args...)
}

// Warn is like [Document.Complain], for a field that is accepted but may not do what its writer expects.
func (d *Document) Warn(field, format string, args ...any) {
	switch f := d.file; {
	case len(f.warnings) < maxComplaints:
		f.warnings = append(f.warnings, fmt.Sprintf("%s:%d: %s", f.name, d.lineOf(field), fmt.Sprintf(format, args...)))
	case len(f.warnings) == maxComplaints:
		f.warnings = append(f.warnings, "and more")
	}
}

// Warnings returns the warnings about the file's documents.
func (f *File) Warnings() []string { return f.warnings }

func (d *Document) lineOf(field string) int {
	if line, ok := d.lines[field]; ok {
		return line
	}
	return d.node.Line
}

// Blank reports whether a top-level field is there, with no value.
func (d *Document) Blank(field string) bool {
	return slices.ContainsFunc(d.pairs(d.node), func(p pair) bool {
		return strings.EqualFold(p.key.Value, field) && isNull(resolve(p.value))
	})
}

// Where returns the file and line at which the document starts.
func (d *Document) Where() string { return fmt.Sprintf("%s:%d", d.file.name, d.node.Line) }

// Text returns the value of a top-level field, whose name may be in any letter case, or "".
func (d *Document) Text(field string) string {
	for _, p := range d.pairs(d.node) {
		if strings.EqualFold(p.key.Value, field) {
			d.lines[field] = p.key.Line
			return strings.TrimSpace(p.value.Value)
		}
	}
	return ""
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
