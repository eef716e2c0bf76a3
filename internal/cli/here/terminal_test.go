package here

import (
	"testing"
	"time"
)

func TestOnlyAPersonsKeysAnswerAQuestion(t *testing.T) {
	const none = -1
	began := time.Now()
	for name, c := range map[string]struct {
		early string
		reads []string
		want  int
	}{
		"a number and Enter":            {reads: []string{"2", "\r"}, want: 1},
		"a correction":                  {reads: []string{"1\x7f3\r"}, want: 2},
		"Ctrl-C":                        {reads: []string{"\x03"}, want: 3},
		"a mouse that moves meanwhile":  {reads: []string{"1", "\x1b[<35;2;3M", "\r"}, want: 0},
		"keys that were on their way":   {early: "1\r", want: none},
		"a number that was on its way":  {early: "1", reads: []string{"\r"}, want: none},
		"the end of a sentence":         {reads: []string{"fix test 1\r"}, want: none},
		"Enter alone":                   {reads: []string{"\r"}, want: none},
		"a number that is not offered":  {reads: []string{"5\r"}, want: none},
		"a terminal's reply to a query": {reads: []string{"\x1b[1;1R1\r"}, want: none},
		"a reply with eight-bit codes":  {reads: []string{"\x9b\r1\r"}, want: none},
		"a paste":                       {reads: []string{"\x1b[200~1\r\x1b[201~"}, want: none},
	} {
		answer := answerLine{from: began.Add(settleFor), choices: 4}
		got := none
		if choice, isMade := answer.take([]byte(c.early), began); isMade {
			got = choice
		}
		for _, keys := range c.reads {
			if choice, isMade := answer.take([]byte(keys), began.Add(2*settleFor)); isMade {
				got = choice
			}
		}
		if got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
