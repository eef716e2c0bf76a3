//go:build linux || darwin

package approval_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

var forAnHour = client.Answer{For: client.Duration(time.Hour)}

func asJSON[T any](t *testing.T, value T) string {
	t.Helper()
	return string(expect.Got(json.Marshal(value))(t))
}

func waiting(t *testing.T, c *client.Client) (open []client.Approval) {
	t.Helper()
	for _, a := range expect.Got(c.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals {
		if a.State == client.ApprovalPending {
			open = append(open, a)
		}
	}
	return open
}

func theQuestion(t *testing.T, c *client.Client) client.Approval {
	t.Helper()
	expect.Eventually(t, "there is one question", func() bool { return len(waiting(t, c)) == 1 })
	return waiting(t, c)[0]
}

// chatWithDeploy is withDeploy for a named conversation.
func chatWithDeploy(t *testing.T, a inprocess.Acme, conversation string) drive.Session {
	t.Helper()
	a.Policy("command", drive.AskAboutDeploys)
	ses := drive.OpenWith(t, a.Platform, client.SessionRequest{Scope: "acme/eng", Conversation: conversation})
	ses.Put("deploy", "#!/bin/sh\necho ran >>runs\n")
	return ses
}

func TestAQuestionClosesWhenNothingWaitsForIt(t *testing.T) {
	leavings := map[string]func(drive.Session, *client.Exec){
		"the session ends":   func(ses drive.Session, _ *client.Exec) { ses.End() },
		"the command is cut": func(ses drive.Session, e *client.Exec) { expect.OK(ses, ses.Client.Signal(ses.Context(), e.ID, "INT")) },
		"the turn is cancelled": func(ses drive.Session, e *client.Exec) {
			expect.Got(ses.Client.CancelTurn(ses.Context(), e.TurnID))(ses)
		},
	}
	for name, leave := range leavings {
		t.Run(name, func(t *testing.T) {
			inprocess.Bubble(t, func(t *testing.T) {
				a := inprocess.ServeAcme(t)
				ses := chatWithDeploy(t, a, "first")
				e := ses.Asks(deploy)
				question := theQuestion(t, a.Owner)
				leave(ses, e)
				ses.Wait(e.ID)
				expect.Equal(t, "open questions", len(waiting(t, a.Owner)), 0)
				for _, id := range []string{question.ID, question.DecisionID} {
					expect.Refused(t, expect.Failure(a.Owner.Approve(t.Context(), id, client.Answer{})), client.CodeApprovalClosed, "withdrawn")
				}
				chatWithDeploy(t, a, "second").Asks(deploy)
			})
		})
	}
}

func TestAQuestionStaysWhileOneOfItsRequestsWaits(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := chatWithDeploy(t, a, "first")
		first, second := ses.Asks(deploy), ses.Asks(deploy)
		expect.OK(t, a.Signal(t.Context(), first.ID, "INT"))
		ses.Wait(first.ID)
		a.Stop()
		a.Start()
		time.Sleep(5 * time.Minute)
		expect.Got(a.Owner.Approve(t.Context(), second.ApprovalID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(second.ID), client.EndExited, 0)
	})
}

func TestAFileCallsQuestionGoesWithItsCallerOrItsBroker(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Policy("file", `ask contains "files need a person"`)
		ses := drive.Open(t, s.Client, "default")
		write := func(ctx context.Context) { _, _ = ses.Files().Write(ctx, "a", 0, strings.NewReader("new")) }

		ctx, hangUp := context.WithCancel(t.Context())
		go write(ctx)
		theQuestion(t, s.Client)
		hangUp()
		time.Sleep(time.Second)
		expect.Equal(t, "open questions after the caller has gone", len(waiting(t, s.Client)), 0)

		go write(t.Context())
		theQuestion(t, s.Client)
		s.Crash()
		s.Start()
		time.Sleep(2 * time.Minute)
		expect.Equal(t, "open questions after a crash", len(waiting(t, s.Client)), 0)
	})
}

func TestAConnectionsQuestionAwaitsARetryUntilItsCommandOrSessionIsEnded(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Grant("api, type: http, url: 'https://api.example.com', secret: {value: sesame}")
		s.Policy("connector", `ask contains "writes need a person" if input.http.method == "POST"`)
		const post = `curl -f -H "Authorization: Bearer $API_TOKEN" -d x $API_URL/write`
		ses := drive.Open(t, s.Client, "default")

		id := ses.Exec(client.ExecRequest{Command: post, Detach: true}).ID
		theQuestion(t, s.Client)
		expect.OK(t, s.Signal(t.Context(), id, "KILL"))
		ses.Wait(id)
		synctest.Wait()
		expect.Equal(t, "open questions after the kill", len(waiting(t, s.Client)), 0)

		ses.Fails(post + " -m 1")
		ses.Fails("exit 255") // as ssh does when it gives up
		time.Sleep(3 * time.Minute)
		question := theQuestion(t, s.Client)
		ses.End()
		expect.Refused(t, expect.Failure(s.Approve(t.Context(), question.ID, client.Answer{})), client.CodeApprovalClosed, "withdrawn")
	})
}

func TestASingleApprovalServesOnlyItsConversation(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		first, second := chatWithDeploy(t, a, "first"), chatWithDeploy(t, a, "second")
		ofFirst, ofSecond := first.Asks(deploy), second.Asks(deploy)
		card := expect.Got(a.Owner.Approve(t.Context(), ofSecond.ApprovalID, client.Answer{}))(t)
		expect.Equal(t, "the session on the card", card.SessionID, second.ID)
		expect.Ended(t, second.Wait(ofSecond.ID), client.EndExited, 0)
		expect.Equal(t, "the other waits for", first.Status(ofFirst.ID).WaitingFor, client.CodeApprovalPending)

		const secret = "! cat .env"
		lifted := expect.Refused(t, second.Try(secret), "secret_file").DecisionID
		expect.Got(a.Owner.Approve(t.Context(), lifted, client.Answer{}))(t)
		expect.Refused(t, first.Try(secret), "secret_file")
		second.End()
		chatWithDeploy(t, a, "second").Sh(secret)
		expect.Refused(t, expect.Failure(a.Owner.Approve(t.Context(), lifted, client.Answer{})), client.CodeApprovalClosed, "used")
	})
}

func TestAHooksApprovalServesItsScope(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Policy("command", drive.AskAboutDeploys)
		check := func() *client.CheckResult {
			return expect.Got(s.Check(t.Context(), client.CheckRequest{Command: "deploy", Binding: true}))(t)
		}
		expect.Got(s.Approve(t.Context(), check().DecisionID, client.Answer{}))(t)
		time.Sleep(5 * time.Minute)
		expect.Equal(t, "the next two verdicts", check().Verdict+" "+check().Verdict, "allow ask")
	})
}

func TestAGrantReleasesAllWhoWaitInItsScope(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		first, second := chatWithDeploy(t, a, "first"), chatWithDeploy(t, a, "second")
		ofFirst, ofSecond := first.Asks(deploy), second.Asks(deploy)
		expect.Got(a.Owner.Approve(t.Context(), ofFirst.ApprovalID, forAnHour))(t)
		expect.Ended(t, first.Wait(ofFirst.ID), client.EndExited, 0)
		expect.Ended(t, second.Wait(ofSecond.ID), client.EndExited, 0)
		expect.Equal(t, "open questions", len(waiting(t, a.Owner)), 0)
	})
}

func TestAfterAGrantIsTakenBackTheCommandAsksAgain(t *testing.T) {
	for _, route := range []string{"revoke", "deny"} {
		t.Run(route, func(t *testing.T) {
			inprocess.Bubble(t, func(t *testing.T) {
				a := inprocess.ServeAcme(t)
				ses := chatWithDeploy(t, a, "first")
				e := ses.Asks(deploy)
				expect.Got(a.Owner.Approve(t.Context(), e.ApprovalID, forAnHour))(t)
				ses.Wait(e.ID)
				ses.Sh(deploy.Command)
				takeBack := func() inprocess.Answer {
					return a.Send("POST /v1/approvals/"+e.ApprovalID+"/"+route, "Authorization", "Bearer "+a.Secret)
				}
				expect.Equal(t, "status", takeBack().Status, 200)
				if again := ses.Asks(deploy); again.ApprovalID == e.ApprovalID {
					t.Error("it waits for the old approval")
				}
				expect.Contains(t, asJSON(t, expect.Got(a.Approval(t.Context(), e.ApprovalID))(t)),
					`"state":"revoked"`, `"uses":2`, `"approval.approved","by":"member:member-1`, `"approval.revoked","by":"administrator`)
				expect.Contains(t, takeBack().Body, "approval_closed", "approved by member-1", "used 2 times", "taken back by the administrator")
			})
		})
	}
}

func TestAnAnswerThatComesLateIsToldWhatHappened(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := chatWithDeploy(t, a, "first")
		e := ses.Asks(deploy)
		expect.Got(a.Owner.Approve(t.Context(), e.ApprovalID, client.Answer{}))(t)
		ses.Wait(e.ID)
		expect.Refused(t, expect.Failure(a.Deny(t.Context(), e.ApprovalID, client.Answer{})), client.CodeApprovalClosed,
			"already approved by member-1 and run")
	})
}

func TestACardShowsTheLineThatFiredAndWhoAsked(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		a.Policy("command", `ask contains "pushes need a person" if input.programs[_].subcommand == "push"
ask contains {"code": "keep", "message": "that stays"} if input.files[_].path == "/workspace/keep"`)
		turn := expect.Got(a.Platform.BeginTurn(t.Context(), client.TurnRequest{
			Scope: "acme/eng", Conversation: "release", Actor: "U42", Intent: "ship it with token=hunter2",
		}))(t)
		ses := drive.OpenWith(t, a.Platform, client.SessionRequest{Scope: "acme/eng", Conversation: "release"})
		card := func(req client.ExecRequest) (id, text string) {
			req.TurnID = turn.ID
			id = ses.Asks(req).ApprovalID
			return id, asJSON(t, expect.Got(a.Owner.Approval(t.Context(), id))(t))
		}

		ses.Put("ship.sh", "BRANCH=main\nmake\ngit push --force origin $BRANCH\n")
		_, text := card(client.ExecRequest{Command: "sh ship.sh"})
		expect.Contains(t, text, `{"text":"git push --force origin main","script":"/workspace/ship.sh","fired":true}`,
			`{"text":"make","script":"/workspace/ship.sh"}`, `"actor":"U42"`, `"conversation":"release"`, `"askedBy":"platform`,
			`"intent":"ship it with token=[redacted]"`)

		_, text = card(client.ExecRequest{Command: "make; rm keep; make install"})
		expect.Contains(t, text, `{"text":"make"},{"text":"rm keep","fired":true},{"text":"make install"}`)

		ses.Put("long.sh", "for n in 1 2 3 4 5; do for m in 1 2 3 4 5; do echo $n$m; done; done\n"+
			"echo 11 >>keys\nsort <list | uniq\nGIT_DIR=/srv/prod.git git push\nchmod 777 keys\n")
		_, text = card(client.ExecRequest{Command: "sh long.sh"})
		expect.Contains(t, text, `"echo 11 \u003e\u003e keys"`, `"sort \u003c list |"`, `"GIT_DIR=/srv/prod.git git push"`, `"chmod 777 keys"`)

		_, text = card(client.ExecRequest{Command: "rm keep $PW", Env: map[string]string{"PW": "hunter2pw"}})
		if strings.Contains(text, "hunter2pw") {
			t.Errorf("a value that may be a secret is shown: %s", text)
		}

		id, text := card(client.ExecRequest{
			Command: "git push $FLAGS; test -n $DEPLOY_TOKEN",
			Env:     map[string]string{"FLAGS": "--force-with-lease", "DEPLOY_TOKEN": "sesame"},
		})
		expect.Contains(t, text, `"resolved":"git push --force-with-lease"`, `"text":"test -n $DEPLOY_TOKEN"`)
		denied := expect.Got(a.Owner.Deny(t.Context(), id, client.Answer{}))(t)
		if kept := a.Export() + asJSON(t, denied); strings.Contains(kept, "force-with-lease") || strings.Contains(kept+text, "sesame") {
			t.Error("a variable's value is kept, or a secret one is shown")
		}
	})
}

func TestTheQuestionsThatWaitCanBeListedAlone(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		id := chatWithDeploy(t, a, "first").Asks(deploy).ApprovalID
		for i := range 101 {
			asked := expect.Got(a.Check(t.Context(), client.CheckRequest{Scope: "acme", Command: fmt.Sprint("deploy ", i)}))(t)
			expect.Got(a.Approve(t.Context(), asked.DecisionID, forAnHour))(t)
			time.Sleep(time.Millisecond)
		}
		expect.Contains(t, a.Send("GET /v1/approvals?waiting=true", "Authorization", "Bearer "+a.Secret).Body, id)
	})
}

func TestAnExpiredQuestionIsARefusalAndNothingHasStarted(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := chatWithDeploy(t, a, "first")
		e := ses.Asks(deploy)
		time.Sleep(11 * time.Minute)
		expect.Ended(t, ses.Wait(e.ID), client.CodeApprovalExpired, expect.Lost)
		expect.Equal(t, "starts", len(a.Records(client.AuditQuery{Kind: "exec.started"})), 0)
		refusals := a.Records(client.AuditQuery{Verdict: client.VerdictDeny, SessionID: ses.ID})
		expect.Equal(t, "refusals", len(refusals), 1)
		expect.Contains(t, asJSON(t, refusals), "./deploy", "approval_expired")

		e = ses.Asks(deploy)
		expect.Got(a.Owner.Approve(t.Context(), e.ApprovalID, client.Answer{}))(t)
		ses.Wait(e.ID)
		expect.Equal(t, "starts after an approval", len(a.Records(client.AuditQuery{Kind: "exec.started"})), 1)
	})
}

func TestAnExplanationNamesWhoAnswered(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := chatWithDeploy(t, a, "first")
		e := ses.Asks(deploy)
		question := expect.Got(a.Owner.Deny(t.Context(), e.ApprovalID, client.Answer{Note: "not today"}))(t)
		refusal := ses.Wait(e.ID).Error
		expect.Contains(t, refusal.Detail, "member-1 has denied it: not today")
		for _, id := range []string{question.DecisionID, refusal.DecisionID} {
			expect.Contains(t, asJSON(t, expect.Got(a.Explain(t.Context(), id))(t)), `"answer":"denied by member-1`)
		}
	})
}
