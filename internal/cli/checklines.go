package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/textfile"
)

// maxCheckLine holds the longest command that a broker takes, even if each of its bytes is escaped.
const maxCheckLine = 1 << 20

// lineVerdict is the answer to one line of `check --jsonl`.
type lineVerdict struct {
	Verdict      client.Verdict `json:"verdict"`
	Code         client.Code    `json:"code"`
	Reason       string         `json:"reason"`
	Irreversible []string       `json:"irreversible,omitempty"`
}

// commandJudge reviews one command.
type commandJudge func(command string) (*client.CheckResult, error)

// checkLines answers every line, so that a caller can pair answers with lines by counting. A line that cannot be judged
// is denied.
func checkLines(in io.Reader, judge commandJudge) error {
	lines := bufio.NewReaderSize(textfile.NewReader(in), maxCheckLine)
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	for number := 1; ; number++ {
		line, tooLong, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var answer lineVerdict
		switch {
		case err != nil:
			return err
		case tooLong:
			answer = invalidLine(number, "is longer than 1 MiB")
			err = skipRestOfLine(lines)
		default:
			answer, err = judgeLine(number, line, judge)
		}
		if err != nil {
			return err
		}
		if err := out.Encode(answer); err != nil {
			return err
		}
	}
}

func skipRestOfLine(lines *bufio.Reader) error {
	for {
		_, more, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if !more {
			return err
		}
	}
}

func judgeLine(number int, line []byte, judge commandJudge) (lineVerdict, error) {
	line = bytes.TrimPrefix(line, []byte(textfile.Mark)) // left by joining files
	line = bytes.TrimSpace(line)
	var command string
	isString := json.Unmarshal(line, &command) == nil
	switch {
	case len(line) == 0:
		return invalidLine(number, "is blank"), nil
	case !utf8.Valid(line): // JSON would replace the bytes, and another command would be judged
		return invalidLine(number, "is not UTF-8 text; save the file as UTF-8"), nil
	case !isString || command == "":
		return invalidLine(number, "is not a JSON string that holds a command"), nil
	}
	result, err := judge(command)
	if code := client.CodeOf(err); code == client.CodeInvalidRequest || code == client.CodeTooLarge {
		return invalidLine(number, "cannot be judged: "+plain.Cut(err.Error(), 300)), nil
	}
	if err != nil {
		return lineVerdict{}, err
	}
	return lineVerdict{result.Verdict, result.Code, result.Reason, result.Irreversible}, nil
}

func invalidLine(number int, why string) lineVerdict {
	return lineVerdict{Verdict: client.VerdictDeny, Code: client.CodeInvalidRequest, Reason: fmt.Sprintf("line %d %s", number, why)}
}
