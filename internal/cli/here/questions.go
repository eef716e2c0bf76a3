package here

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// The answers to a question, in the order in which they are offered.
const (
	once = iota
	forThisRun
	always
	no
)

var choices = []string{"once", "for this run", "always for this project", "no"}

// codeNewHost is that of the default policy's question about a host.
const codeNewHost client.Code = "host_not_listed"

// Questions puts a run's approvals to the person.
type Questions struct {
	Project  Project
	Client   *client.Client
	Terminal *Terminal
	// Redraw has the command paint its screen again.
	Redraw func()
	// Say reports a failure.
	Say func(format string, args ...any)

	// standing holds what the person has allowed for this run or for good, by its key.
	standing map[string]bool
}

// Serve answers a session's questions until ctx ends. memory has the answers of earlier runs.
func (q *Questions) Serve(ctx context.Context, sessionID string, memory Memory) {
	q.standing = map[string]bool{}
	for key := range memory.Approved {
		q.standing[key] = true
	}
	asked := make(chan struct{}, 1)
	go func() {
		if err := q.follow(ctx, sessionID, asked); ctx.Err() == nil {
			q.Say("no more questions can be asked: %v", err)
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case <-asked:
		}
		if err := q.answerAll(ctx); err != nil && ctx.Err() == nil {
			q.Say("a question has not been answered: %v", err)
		}
	}
}

// follow fills asked whenever there is a new question. It goes back to the session's opening, so that it misses none.
func (q *Questions) follow(ctx context.Context, sessionID string, asked chan<- struct{}) error {
	opened, err := q.Client.Audit(ctx, client.AuditQuery{SessionID: sessionID, Kind: string(client.EventSessionOpened), Limit: 1})
	if err != nil || len(opened.Records) == 0 {
		return cmp.Or(err, errors.New("the session's opening is not in the audit log"))
	}
	return q.Client.Events(ctx, client.EventQuery{SessionID: sessionID, After: opened.Records[0].ID}, func(e client.Event) error {
		if e.Type == client.EventApprovalRequested {
			select {
			case asked <- struct{}{}:
			default:
			}
		}
		return nil
	})
}

func (q *Questions) answerAll(ctx context.Context) error {
	var pending []client.Approval
	for query := (client.ApprovalQuery{Waiting: true}); ; {
		page, err := q.Client.Approvals(ctx, query)
		if err != nil {
			return err
		}
		pending = append(pending, page.Approvals...)
		if page.Next == "" {
			break
		}
		query.Cursor = page.Next
	}
	var err error
	for _, a := range slices.Backward(pending) {
		if time.Now().Before(a.ExpiresAt) {
			// The command may be gone by the time the person answers, and its question with it.
			if failure := q.answer(ctx, a); client.CodeOf(failure) != client.CodeApprovalClosed {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func (q *Questions) answer(ctx context.Context, a client.Approval) (err error) {
	key := keyOf(a)
	choice := forThisRun
	if !q.standing[key] {
		if choice, err = q.ask(ctx, a); err != nil {
			return err
		}
	}
	switch choice {
	case no:
		var denial client.Answer
		if q.Terminal == nil {
			denial.Note = "there is no terminal on which to ask them"
		}
		_, err = q.Client.Deny(ctx, a.ID, denial)
		return err
	case once:
		_, err = q.Client.Approve(ctx, a.ID, client.Answer{})
		return err
	case always:
		err = q.remember(a, key)
	}
	q.standing[key] = true
	// A grant spares most connections the question. When it has run out, or none may be given, the answer is given again.
	if _, tooLong := q.Client.Approve(ctx, a.ID, client.Answer{For: client.Duration(time.Hour)}); tooLong != nil {
		_, refused := q.Client.Approve(ctx, a.ID, client.Answer{})
		err = errors.Join(err, refused)
	}
	return err
}

func (q *Questions) ask(ctx context.Context, a client.Approval) (int, error) {
	if q.Terminal == nil {
		return no, nil
	}
	ctx, cancel := context.WithDeadline(ctx, a.ExpiresAt)
	defer cancel()
	defer q.Redraw()
	return q.Terminal.Ask(ctx, wordQuestion(a), choices)
}

func (q *Questions) remember(a client.Approval, key string) error {
	return q.Project.Remember(func(m *Memory) {
		if a.Code != codeNewHost {
			m.Approved[key] = plain.Cut(a.Subject.Action, 200)
		} else if !slices.Contains(m.Hosts, key) {
			m.Hosts = append(m.Hosts, key)
		}
	})
}

// keyOf returns what makes two questions the same one. For a new host, that is its entry in an allowlist.
func keyOf(a client.Approval) string {
	if to, err := hostport.Parse(a.Subject.Action, 0); err == nil && a.Code == codeNewHost {
		return to.AllowlistEntry()
	}
	subject, _ := json.Marshal(a.Subject)
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(subject, "%q", a.Code)))
}

func wordQuestion(a client.Approval) []string {
	const maxShown, maxLines = 1500, 20
	s := a.Subject
	if a.Code == codeNewHost {
		return []string{"remit: the command wants to connect to " + s.Action}
	}
	lines := []string{"remit: " + plain.Cut(a.Reason, maxShown)}
	whole := strings.Join(append([]string{s.Action}, s.Supplied...), "\n")
	shown := strings.SplitN(plain.Cut(whole, maxShown), "\n", maxLines+1)
	for _, line := range shown[:min(len(shown), maxLines)] {
		lines = append(lines, "  | "+line)
	}
	if len(whole) > maxShown || len(shown) > maxLines {
		lines = append(lines, fmt.Sprintf("  That is only the start of %d bytes.", len(whole)))
	}
	for _, line := range s.Lines {
		if text := cmp.Or(line.Resolved, line.Text); line.Fired && text != s.Action {
			lines = append(lines, "  because of: "+text)
		}
	}
	if s.Dir != "" {
		lines = append(lines, "  in "+s.Dir)
	}
	for _, script := range s.Scripts {
		lines = append(lines, "  with the script "+script.Path)
	}
	if len(s.EnvNames) > 0 {
		lines = append(lines, "  with the variables "+plain.Cut(strings.Join(s.EnvNames, ", "), maxShown))
	}
	return lines
}
