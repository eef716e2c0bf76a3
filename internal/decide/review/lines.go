package review

import (
	"context"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/shell"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// Bounds on the lines that a person is shown. Each sort has a share of its own, so that no number of harmless lines hides another.
const (
	maxFiredLines   = 20
	maxActingLines  = 60
	maxReadingLines = 20
	maxLine         = 1000
)

// addLines lists what a command would run. A rule does not say which program it matched, so the rules are asked about
// each program alone.
func (s *Service) addLines(ctx context.Context, subject *client.Subject, code client.Code, input policies.CommandInput, facts shell.Facts) {
	hasCode := func(reason policies.Denial) bool { return reason.Code == string(code) }
	input.Granted = false
	firedLeft, actingLeft, readingLeft := maxFiredLines, maxActingLines, maxReadingLines
	for i, program := range facts.Programs {
		input.Shell, input.Irreversible = facts.Alone(i)
		ruling, _ := s.engine.Command(ctx, input)
		fired := slices.ContainsFunc(slices.Concat(ruling.Deny, ruling.Ask), hasCode)
		left := &actingLeft
		switch {
		case fired:
			left = &firedLeft
		case program.ReadOnly && len(input.Files) == 0:
			left = &readingLeft
		}
		if *left == 0 {
			subject.MoreLines++
			continue
		}
		*left--
		text, resolved := facts.Line(i)
		subject.Lines = append(subject.Lines, client.SubjectLine{
			Text:     plain.Cut(text, maxLine),
			Resolved: plain.Cut(resolved, maxLine),
			Script:   program.Script,
			Fired:    fired,
		})
	}
}
