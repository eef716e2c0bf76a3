//go:build linux || darwin

package gate_test

import (
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func TestEgressPolicyHoldsAConnectionOrARequestForAPerson(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Profile("egress: {level: public}")
		s.Policy("egress", `ask contains {"code": "echo", "message": "Ask."} if input.destination.host == "echo.example.com"
inspect if input.destination.host == "api.example.com"
ask contains {"code": "post", "message": "Ask."} if input.http.method == "POST"`)
		ses := drive.Open(t, s.Client, "default")
		held := func(command string) (execID string, question client.Approval) {
			t.Helper()
			execID = ses.Exec(client.ExecRequest{Command: command, Detach: true}).ID
			time.Sleep(time.Second)
			questions := expect.Got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
			if len(questions) == 0 || questions[0].State != client.ApprovalPending {
				t.Fatalf("nobody is asked about %s, which is %+v", command, ses.Status(execID))
			}
			return execID, questions[0]
		}

		id, question := held(talk("echo.example.com"))
		expect.Equal(t, "the question", question.Subject.Action, "echo.example.com:7")
		expect.Equal(t, "what the network saw meanwhile", s.Host.Lookups.Take()+s.Host.Dials.Take(), "")
		expect.Got(s.Approve(t.Context(), question.ID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(id), client.EndExited, 0)
		expect.Equal(t, "what was dialled then", s.Host.Dials.Take(), "203.0.113.99:7")

		// An approval is used up by its connection.
		id, question = held(talk("echo.example.com"))
		expect.Got(s.Deny(t.Context(), question.ID, client.Answer{}))(t)
		ses.Wait(id)
		expect.Equal(t, "what was dialled after a denial", s.Host.Dials.Take(), "")

		expect.Equal(t, "a request that needs nobody", ses.Sh("curl -f https://api.example.com/docs"), "ok 0")
		w.Requests.Take()
		id, question = held("curl -f -d x https://api.example.com/docs")
		expect.Contains(t, question.Subject.Action, "POST", "api.example.com", "/docs")
		expect.Equal(t, "what the server saw meanwhile", w.Requests.Take(), "")
		expect.Got(s.Approve(t.Context(), question.ID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(id), client.EndExited, 0)
		expect.Contains(t, w.Requests.Take(), "POST")
	})
}
