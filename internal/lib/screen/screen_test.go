package screen

import (
	"fmt"
	"strings"
	"testing"
)

func marked(output string) string {
	var text strings.Builder
	for _, span := range Render(output) {
		if span.Style == (Style{}) {
			text.WriteString(span.Text)
		} else {
			fmt.Fprintf(&text, "<%s/%s/%t:%s>", span.Style.Text, span.Style.Background, span.Style.Bold, span.Text)
		}
	}
	return text.String()
}

func TestRender(t *testing.T) {
	for output, want := range map[string]string{
		"a\r\nb\n":                             "a\nb\n",
		" 10%\r 50%\r100%\n":                   "100%\n",
		"downloading\r\x1b[Kdone":              "done",
		"abc\b\bX":                             "aXc",
		"one\ntwo\n\x1b[2A\x1b[2KONE\n":        "ONE\ntwo\n",
		"a\x1b[4Gb":                            "a  b",
		"\x1b[1;31mno\x1b[0m yes":              "<red//true:no> yes",
		"\x1b[92;44mx\x1b[39my":                "<green/blue/false:x></blue/false:y>",
		"\x1b[38;5;196mx\x1b[38;2;0;9;200;1my": "<red//false:x><blue//true:y>",
		"\x1b[8mnot hidden":                    "not hidden",
		"kept\x1b[2J\x1b[H\x1b[?25l":           "kept",
		"\x1b]0;title\x07\x1b]8;;https://a.example\x1b\\link\x1b(B": "link",
		"cut off\x1b[3": "cut off",
	} {
		if got := marked(output); got != want {
			t.Errorf("%q shows as %q, not %q", output, got, want)
		}
	}
}

func FuzzRender(f *testing.F) {
	f.Add("a\x1b[999Cb\r\x1b[1K\x1b[38;5m\x1b[9A\n")
	f.Add(strings.Repeat("\x1b[999Cx\n", 1000))
	f.Fuzz(func(t *testing.T, output string) {
		size := 0
		for _, span := range Render(output) {
			size += len(span.Text)
		}
		if size > 3*len(output)+maxBlanks {
			t.Errorf("%d bytes have become %d", len(output), size)
		}
	})
}
