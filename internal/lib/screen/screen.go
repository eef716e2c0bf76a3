// Package screen says what a terminal would show of a program's output, as lines of styled text.
//
// It applies colours, carriage returns, backspaces, and the escapes with which progress bars move and erase. It drops every
// other escape, so nothing can clear the history, hide text by its style, set a title or make a link.
package screen

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Bounds on where the cursor can be sent, so that a few bytes cannot make a large page.
const maxColumn, maxBlanks = 1000, 1 << 18

// Span is text of one style. Its lines end in a line feed.
type Span struct {
	Text  string
	Style Style
}

type cell struct {
	char  rune
	style Style
}

type screen struct {
	lines       [][]cell
	row, column int
	style       Style
	// blanks counts the cells that the cursor has skipped.
	blanks int
}

// escapes matches a control sequence, whose parameters and final letter are its groups; a string such as a title; and any other
// escape. One that is cut off at the end matches too.
var escapes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(?:\[([0-?]*)[ -/]*([@-~]|$)|[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\|$)|[ -/]*[0-~]|$)`)
})

// Render returns what a terminal with no edges would show.
func Render(output string) []Span {
	s := &screen{lines: [][]cell{nil}}
	done := 0
	for _, match := range escapes().FindAllStringSubmatchIndex(output, -1) {
		s.write(output[done:match[0]])
		if isControlSequence := match[2] >= 0; isControlSequence {
			s.control(output[match[2]:match[3]], output[match[4]:match[5]])
		}
		done = match[1]
	}
	s.write(output[done:])
	return s.spans()
}

func (s *screen) write(text string) {
	for _, char := range text {
		switch char {
		case '\n':
			s.row, s.column = s.row+1, 0
			if s.row == len(s.lines) {
				s.lines = append(s.lines, nil)
			}
		case '\r':
			s.column = 0
		case '\b':
			s.column = max(s.column-1, 0)
		case '\a':
		default:
			s.put(char)
		}
	}
}

func (s *screen) put(char rune) {
	line := s.lines[s.row]
	for ; len(line) < s.column && s.blanks < maxBlanks; s.blanks++ {
		line = append(line, cell{char: ' '})
	}
	if s.column < len(line) {
		line[s.column] = cell{char, s.style}
	} else {
		line = append(line, cell{char, s.style})
		s.column = len(line) - 1
	}
	s.lines[s.row] = line
	s.column++
}

func (s *screen) control(parameters, command string) {
	var numbers []int
	for text := range strings.SplitSeq(parameters, ";") {
		number, err := strconv.ParseUint(text, 10, 16)
		if err != nil && text != "" { // a private mode, or a form with colons
			return
		}
		numbers = append(numbers, int(number))
	}
	count := max(numbers[0], 1)
	switch command {
	case "m":
		s.style = s.style.with(numbers)
	case "A":
		s.row = max(s.row-count, 0)
	case "B":
		s.row = min(s.row+count, len(s.lines)-1)
	case "F":
		s.row, s.column = max(s.row-count, 0), 0
	case "C":
		s.column += min(count, maxColumn)
	case "D":
		s.column = max(s.column-count, 0)
	case "G":
		s.column = min(count, maxColumn) - 1
	case "K":
		s.eraseInLine(numbers[0])
	}
}

func (s *screen) eraseInLine(part int) {
	const toEnd, toCursor, whole = 0, 1, 2
	line := s.lines[s.row]
	switch part {
	case toEnd:
		s.lines[s.row] = line[:min(s.column, len(line))]
	case toCursor:
		for i := range min(s.column+1, len(line), maxColumn) {
			line[i] = cell{char: ' '}
		}
	case whole:
		s.lines[s.row] = nil
	}
}

func (s *screen) spans() (spans []Span) {
	var text strings.Builder
	var style Style
	flush := func() {
		if text.Len() > 0 {
			spans = append(spans, Span{text.String(), style})
			text.Reset()
		}
	}
	for row, line := range s.lines {
		if row > 0 {
			text.WriteByte('\n')
		}
		for _, c := range line {
			if c.style != style {
				flush()
				style = c.style
			}
			text.WriteRune(c.char)
		}
	}
	flush()
	return spans
}
