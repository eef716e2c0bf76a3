// Package suggest finds what a mistyped word was meant to be.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// For returns `did you mean "x"?` if one choice is close to word, and else lists the choices.
func For(word string, choices []string) string {
	if len(word) <= 64 {
		best, bestDistance := "", max(len(word)/3, 2)+1
		for _, choice := range choices {
			if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < bestDistance {
				best, bestDistance = choice, d
			}
		}
		if best != "" {
			return fmt.Sprintf("did you mean %q?", best)
		}
	}
	const most = 16
	if len(choices) > most {
		choices = append(choices[:most:most], "...")
	}
	return "use one of " + strings.Join(choices, ", ")
}
