//go:build linux || darwin

package ownercli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner/daemon"
)

// answer is approve or deny. With no id it shows what is waiting, and on a terminal asks about each.
func answer(approved bool) command {
	return func(set *pflag.FlagSet) func(context.Context, daemon.State) error {
		return func(_ context.Context, s daemon.State) error {
			status, err := s.Status()
			if err != nil {
				return err
			}
			waiting := status.Questions
			if id := strings.ToLower(set.Arg(0)); id != "" {
				i := slices.IndexFunc(waiting, func(q daemon.Question) bool { return q.ID == id })
				if i < 0 {
					return fmt.Errorf("no question %.20q is waiting; it has been answered, or its caller has gone", id)
				}
				showQuestion(waiting[i])
				return give(s, waiting[i], approved)
			}
			switch {
			case len(waiting) == 0:
				return errors.New("nothing is waiting for you")
			case isInteractive():
				return askEach(s, waiting, approved)
			}
			// Even a lone question may be another than the one that the owner has read.
			for _, q := range waiting {
				showQuestion(q)
			}
			return errors.New("nothing was answered; without a terminal, name one by its id")
		}
	}
}

func askEach(s daemon.State, waiting []daemon.Question, approved bool) (err error) {
	lines := bufio.NewScanner(os.Stdin)
	for _, q := range waiting {
		showQuestion(q)
		if approved {
			fmt.Print("Approve it? [y/N] ")
		} else {
			fmt.Print("Deny it? [y/N] ")
		}
		if lines.Scan() && slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(lines.Text()))) {
			err = errors.Join(err, give(s, q, approved))
		}
	}
	return err
}

func give(s daemon.State, q daemon.Question, approved bool) error {
	if err := s.Answer(q.ID, approved); err != nil {
		return err
	}
	if approved {
		say("approved %s", q.ID)
	} else {
		say("denied %s", q.ID)
	}
	return nil
}

func showQuestion(q daemon.Question) {
	fmt.Printf("%s  %s, by %s, wants to %s\n", q.ID, plain.Line(chatOf(q.Entry)), plain.Line(byOf(q.Entry)), q.Action)
	fmt.Printf("    %s\n", plain.Lines(q.What, "    "))
	if q.Dir != "" {
		fmt.Printf("  in %s\n", plain.Line(q.Dir))
	}
	if q.Stdin != "" {
		fmt.Printf("  with this input:\n    %s\n", plain.Lines(strings.TrimRight(q.Stdin, "\n"), "    "))
	}
	if q.Why != "" {
		fmt.Printf("  %s\n", plain.Line(q.Why))
	}
}
