package review

import (
	"context"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/shell"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// Bounds on the lines that a person is shown. Those that fired the rule have a share of their own.
const maxFiredLines, maxOtherLines, maxLine = 20, 20, 1000

// addLines lists what a command would run. A rule does not say which program it matched, so the rules are asked about
// each program alone.
func (s *Service) addLines(ctx context.Context, subject *client.Subject, code client.Code, input policies.CommandInput, facts shell.Facts) {
	hasCode := func(reason policies.Denial) bool { return reason.Code == string(code) }
	input.Granted = false
	room := map[bool]int{true: maxFiredLines, false: maxOtherLines}
	for i, program := range facts.Programs {
		input.Shell, input.Irreversible = facts.Alone(i)
		ruling, _ := s.engine.Command(ctx, input)
		fired := slices.ContainsFunc(slices.Concat(ruling.Deny, ruling.Ask), hasCode)
		if room[fired] == 0 {
			subject.MoreLines++
			continue
		}
		room[fired]--
		text, resolved := facts.Line(i)
		subject.Lines = append(subject.Lines, client.SubjectLine{
			Text:     plain.Cut(text, maxLine),
			Resolved: plain.Cut(resolved, maxLine),
			Script:   program.Script,
			Fired:    fired,
		})
	}
}
