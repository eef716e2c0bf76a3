package console

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

func errNoPage() error { return fault.New(client.CodeNotFound, "there is no such page") }

// inField marks a problem as one with a field of the form.
func inField(name string, problem *client.Problem) *client.Problem {
	problem.Field = name
	return problem
}

// hints replace those of the API, which are for programs, where a code's hint speaks of requests, files or commands to type.
var hints = map[client.Code]string{
	client.CodeInvalidRequest:  "Correct it, and try again.",
	client.CodeInvalidResource: "Nothing was saved.",
	client.CodeUnauthenticated: "Check that you have copied all of it. An Owner or the broker's administrator can make you a new one.",
	client.CodeNotFound:        "It may have been deleted, or belong to another org.",
	client.CodeApprovalClosed:  "Your answer has changed nothing.",
	client.CodeTemplateExists:  "Choose another name, or tick the box to replace it.",
	client.CodeUndoConflict:    "Nothing was changed. You can overwrite those, and that can be undone too.",
	client.CodeDiffOutdated:    "Nothing was undone. This page now shows all that it has changed.",
}

// commandToType matches the end of a message that suggests a command.
var commandToType = regexp.MustCompile("; `remit [^`]*`.*")

// problemOf words an error for a page, and logs an unexpected one.
func (v *visit) problemOf(err error) *client.Problem {
	problem := *telemetry.Problem(v.ctx(), v.console.Logger, err)
	problem.Detail = commandToType.ReplaceAllString(position.ReplaceAllString(problem.Detail, ""), "")
	suggestsCommand := strings.Contains(problem.Hint, "`remit ")
	if hint, has := hints[problem.Code]; suggestsCommand || (has && problem.Hint == fault.New(problem.Code, "").Hint) {
		problem.Hint = hint
	}
	return &problem
}

// fail puts an error's problem on the page that is about to be shown.
func (v *visit) fail(err error) { v.Problem = v.problemOf(err) }

// wayBack is where an error page leads.
type wayBack struct{ Page, Section string }

// showProblem shows an error in place of a page.
func (v *visit) showProblem(err error) {
	if v.Problem == nil { // why a form has failed matters more than why its page is gone
		v.fail(err)
	}
	v.refreshEvery = 0
	var back wayBack
	if from, err := url.Parse(v.r.Referer()); err == nil && from.RequestURI() != v.r.URL.RequestURI() && strings.HasPrefix(from.Path, Root) {
		back.Page = pageAt(strings.TrimPrefix(from.RequestURI(), Root))
	}
	for _, section := range sections {
		if section.Path != "" && v.At(section.Path) {
			back.Section = section.Path
		}
	}
	_ = show(v, "problem", v.Problem.Title, back) // this page has nothing that could fail
}

// refused reports whether policy said no.
func refused(err error) bool {
	problem, is := errors.AsType[*client.Problem](err)
	return is && problem.DecisionID != ""
}

// unlessRefused is for a part of a page, which is left out if policy keeps it from the visitor.
func unlessRefused(err error) error {
	if refused(err) {
		return nil
	}
	return err
}
