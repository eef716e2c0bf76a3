package sqlfacts

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/remit-exec/remit/internal/lib/plain"
)

// Text is SQL that has been scanned.
type Text struct {
	dialect Dialect
	sql     string
	// masked has a ? for each literal, and one space for each gap or comment.
	masked string
	// isAmbiguous says that some setting or version of the server would end a string or a comment somewhere else.
	isAmbiguous bool
	// isPlain says that it has only the simplest literals, and no comment.
	isPlain bool
}

// Shape returns what a text has in common with those that differ only in their literals, if it is simple enough to tell.
func (t Text) Shape() (shape string, hasShape bool) { return t.masked, t.isPlain }

// Shown returns the text without its literals and comments. If it is unclear where those are, that leaves one word.
func (t Text) Shown() string {
	if t.isAmbiguous {
		return strings.TrimSpace(t.firstWord() + " …")
	}
	return plain.Cut(strings.TrimRight(t.masked, "; "), maxShown)
}

var leadingWord = regexp.MustCompile(`^[ (]*([A-Za-z]{0,20})`)

func (t Text) firstWord() string { return strings.ToLower(leadingWord.FindStringSubmatch(t.masked)[1]) }

// Scan scans a text. backslashesEscape says that a MySQL server is known to take \' for a quote inside a string.
func Scan(d Dialect, sql string, backslashesEscape bool) Text {
	s := scanner{Text: Text{dialect: d, sql: sql, isPlain: true}, rest: sql, backslashesEscape: backslashesEscape}
	s.isAmbiguous = len(sql) > MaxText || !utf8.ValidString(sql) || strings.Contains(sql, "\x00")
	s.out.Grow(min(len(sql), maxShown))
	for tokens := 0; s.rest != "" && !s.isAmbiguous; tokens++ {
		s.next()
		s.isAmbiguous = s.isAmbiguous || tokens > maxTokens
	}
	s.masked = s.out.String()
	s.isPlain = s.isPlain && !s.isAmbiguous
	return s.Text
}

type scanner struct {
	Text
	rest              string
	out               strings.Builder
	backslashesEscape bool
	// afterGap says that a space is due before the next token.
	afterGap bool
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWordByte(c byte) bool {
	return isDigit(c) || ('a' <= c|0x20 && c|0x20 <= 'z') || c == '_' || c == '$' || c >= utf8.RuneSelf
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }

// span returns where the bytes that pass a test end, from an offset on.
func (s *scanner) span(from int, passes func(byte) bool) int {
	for from < len(s.rest) && passes(s.rest[from]) {
		from++
	}
	return from
}

// emit passes over some bytes, and shows a text in their place.
func (s *scanner) emit(length int, shown string) {
	if s.afterGap && s.out.Len() > 0 {
		s.out.WriteByte(' ')
	}
	s.afterGap = false
	s.out.WriteString(shown)
	s.rest = s.rest[length:]
}

func (s *scanner) skip(length int) {
	s.afterGap = true
	s.rest = s.rest[length:]
}

var dollarQuote = regexp.MustCompile(`^\$([A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)

func (s *scanner) next() {
	isMySQL := s.dialect == MySQL
	switch c := s.rest[0]; {
	case isSpace(c):
		s.skip(s.span(0, isSpace))
	case c < ' ':
		s.isAmbiguous = true
	case isMySQL && c == '#', strings.HasPrefix(s.rest, "--") && (!isMySQL || len(s.rest) == 2 || isSpace(s.rest[2])):
		s.isPlain = false
		s.skip(s.span(0, func(c byte) bool { return c != '\n' && (isMySQL || c != '\r') }))
	case strings.HasPrefix(s.rest, "/*"):
		s.blockComment()
	case c == '\'' && isMySQL:
		s.emit(s.quoted(0, s.backslashesEscape), "?")
	case c == '\'':
		s.emit(s.quoted(0, false), "?")
	case c == '"' && isMySQL: // a string, or with ANSI_QUOTES a name
		s.isPlain = false
		s.emit(s.quoted(0, false), "?")
	case c == '"', c == '`' && isMySQL:
		length := s.quoted(0, false)
		s.emit(length, s.rest[:length])
	case !isMySQL && c|0x20 == 'e' && strings.HasPrefix(s.rest[1:], "'"):
		s.emit(s.quoted(1, true), "?")
	case !isMySQL && c == '$':
		s.dollar()
	case isDigit(c):
		s.number()
	case isWordByte(c):
		length := s.span(0, isWordByte)
		s.checkLastByte(length)
		s.emit(length, s.rest[:length])
	default:
		s.isPlain = s.isPlain && c != '?' && c != '&' // after U&, a literal says how to read a name
		s.emit(1, s.rest[:1])
	}
}

// checkLastByte looks at the byte before an offset. In GBK, Big5 and Shift JIS, it can take a backslash or a backtick for
// its second half.
func (s *scanner) checkLastByte(at int) {
	if at < len(s.rest) && s.rest[at-1] >= utf8.RuneSelf && (s.rest[at] == '\\' || s.rest[at] == '`') {
		s.isAmbiguous = true
	}
}

// quoted returns where the quotation that opens at an offset ends. Unless backslashes are known to escape, one that would
// escape the quote is ambiguous.
func (s *scanner) quoted(start int, backslashesEscape bool) (end int) {
	quote := s.rest[start]
	for i := start + 1; i < len(s.rest); i++ {
		s.checkLastByte(i)
		isBeforeQuote := i+1 < len(s.rest) && s.rest[i+1] == quote
		switch {
		case s.rest[i] == '\\':
			s.isPlain = false
			s.isAmbiguous = s.isAmbiguous || (isBeforeQuote && !backslashesEscape)
			i++
		case s.rest[i] == quote && isBeforeQuote:
			i++
		case s.rest[i] == quote:
			return i + 1
		}
	}
	s.isAmbiguous = true
	return len(s.rest)
}

// runningComment matches the start of a comment that some versions of MySQL, MariaDB or TiDB run, and of a hint with quotes.
var runningComment = regexp.MustCompile("^/\\*([MT]?!|\\+[^/]*['\"`])")

func (s *scanner) blockComment() {
	s.isPlain = false
	if s.dialect == MySQL && runningComment.MatchString(s.rest) {
		s.isAmbiguous = true
		return
	}
	for i, depth := 2, 1; i < len(s.rest); i++ {
		switch {
		case strings.HasPrefix(s.rest[i:], "*/"):
			depth--
			i++
		case s.dialect == Postgres && strings.HasPrefix(s.rest[i:], "/*"):
			depth++
			i++
		}
		if depth == 0 {
			s.skip(i + 1)
			return
		}
	}
	s.isAmbiguous = true
}

// dollar scans a parameter, or a string between two tags.
func (s *scanner) dollar() {
	tag := dollarQuote.FindString(s.rest)
	if tag == "" {
		length := s.span(1, isDigit)
		s.emit(length, s.rest[:length])
		return
	}
	s.isPlain = false
	body, _, isClosed := strings.Cut(s.rest[len(tag):], tag)
	if !isClosed {
		s.isAmbiguous = true
		return
	}
	s.emit(len(body)+2*len(tag), "?")
}

func (s *scanner) number() {
	digits := s.span(0, isDigit)
	length := s.span(digits, func(c byte) bool { return isWordByte(c) && c != '$' })
	// In MySQL, a name can begin with digits.
	afterDot := strings.HasSuffix(s.out.String(), ".") && !strings.HasSuffix(s.out.String(), "?.")
	s.isPlain = s.isPlain && length == digits && !afterDot && !strings.HasPrefix(s.rest[length:], "$")
	s.checkLastByte(length)
	s.emit(length, "?")
}
