//go:build linux || darwin

package approval_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

var deploy = client.ExecRequest{Command: "./deploy"}

// withDeploy opens a session that has a script deploy, about which policy asks.
func withDeploy(t *testing.T, s *inprocess.Broker, c *client.Client, scope string) drive.Session {
	t.Helper()
	s.Policy("command", drive.AskAboutDeploys)
	ses := drive.Open(t, c, scope)
	ses.Put("deploy", "#!/bin/sh\necho ran >>runs\n")
	return ses
}

func TestAQuestionOutlivesTheBrokerAndOnlyAPersonAnswersIt(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t, "{kind: Org, name: other}", "{kind: Member, name: member-1, scope: other, role: owner}")
		ses := withDeploy(t, a.Broker, a.Platform, "acme/@member-3")
		first := ses.Asks(deploy)
		second := ses.Asks(deploy)
		id := first.ApprovalID
		expect.Equal(t, "the second's approval", second.ApprovalID, id)
		expect.Equal(t, "requests", expect.Got(a.Member.Approval(t.Context(), id))(t).Requests, 2)
		a.Crash()
		drive.Write(t, a.Path("policy/lax.rego"), "package remit.access\npermitted if input.principal.kind == \"platform\"")
		a.Start()

		for _, c := range []*client.Client{a.Platform, a.Member, a.OrgAdmin} {
			expect.Refused(t, expect.Failure(c.Approve(t.Context(), id, client.Answer{})), client.CodeForbidden)
		}
		expect.Refused(t, expect.Failure(a.Caller("other", "member-1").Approve(t.Context(), id, client.Answer{})),
			client.CodeNotFound)
		expect.Contains(t, ses.Sh("curl -s --abstract-unix-socket remit-agent -d {} http://broker/v1/approvals/"+id+
			"/approve; ls"),
			"there is no route")
		listed := expect.Got(a.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
		expect.Contains(t, string(expect.Got(json.Marshal(listed))(t)), id, "pending", "./deploy", "/workspace/deploy",
			"deploys need a person")
		expect.Eventually(t, "both wait again", func() bool {
			return expect.Got(a.ExecStatus(t.Context(), first.ID, 0))(t).ApprovalID == id &&
				expect.Got(a.ExecStatus(t.Context(), second.ID, 0))(t).ApprovalID == id
		})

		expect.Got(a.Owner.Approve(t.Context(), id, client.Answer{}))(t)
		ends := string(ses.Wait(first.ID).EndReason + " " + ses.Wait(second.ID).EndReason)
		expect.Contains(t, ends, "exited", "approval_outdated")
		expect.Equal(t, "runs", ses.Sh("cat runs"), "ran")
		expect.Refused(t, expect.Failure(a.Owner.Approve(t.Context(), id, client.Answer{})), client.CodeApprovalClosed,
			"used")

		next := ses.Asks(deploy)
		expect.Got(a.Deny(t.Context(), next.ApprovalID, client.Answer{Note: "not on a Friday"}))(t)
		expect.Contains(t, ses.Wait(next.ID).Error.Detail, "not on a Friday")
		expect.Refused(t, ses.Try(deploy.Command), client.CodeApprovalDenied)
	})
}

func TestAGrantCoversJustWhatWasApproved(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := withDeploy(t, a.Broker, a.Platform, "acme/eng")
		req := client.ExecRequest{Command: "/workspace/deploy", Env: map[string]string{"TARGET": "staging"}}
		changed := ses.Asks(req)
		ses.Put("deploy", "#!/bin/sh\necho other\n")
		expect.Got(a.Owner.Approve(t.Context(), changed.ApprovalID, client.Answer{For: client.Duration(time.Hour)}))(t)
		expect.Ended(t, ses.Wait(changed.ID), client.CodeApprovalOutdated, expect.Lost)

		ses.Put("deploy", "#!/bin/sh\necho ran >>runs\n")
		for range 2 {
			expect.Ended(t, ses.Exec(req), client.EndExited, 0)
		}
		ses.Asks(client.ExecRequest{Command: req.Command + " now", Env: req.Env})
		ses.Asks(client.ExecRequest{Command: req.Command, Env: req.Env, Cwd: "/tmp"})
		ses.Asks(client.ExecRequest{Command: req.Command, Env: req.Env, Stdin: "yes"})
		other := ses.Asks(client.ExecRequest{Command: req.Command, Env: map[string]string{"TARGET": "production"}})
		withDeploy(t, a.Broker, a.Platform, "acme/ops").Asks(req)
		if strings.Contains(a.Export(), "production") {
			t.Error("the audit log has a variable's value")
		}

		expect.OK(t, a.Signal(t.Context(), other.ID, "INT"))
		expect.Ended(t, ses.Wait(other.ID), client.EndCancelled, expect.Lost)
		expect.Contains(t, expect.Got(a.Owner.RevokeApproval(t.Context(), changed.ApprovalID, client.Answer{}))(t).Story,
			"used 2 times, then not run, as a script had changed meanwhile, then taken back")
		expect.Got(a.Owner.Deny(t.Context(), ses.Asks(req).ApprovalID, client.Answer{}))(t)
		problem := expect.Refused(t, expect.Failure(a.Platform.Exec(t.Context(), ses.ID, req)), client.CodeApprovalDenied)
		expect.Refused(t, expect.Failure(a.Owner.Approve(t.Context(), problem.DecisionID, client.Answer{
			For: client.Duration(25 * time.Hour),
		})), client.CodeInvalidRequest, "24h")

		waiting := ses.Asks(deploy)
		a.Policy("command", `deny contains {"code": "freeze", "message": "frozen"} if input.programs[_].name == "deploy"`)
		expect.Got(a.Owner.Approve(t.Context(), waiting.ApprovalID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(waiting.ID), "freeze", expect.Lost)
	})
}

func TestQuestionsAndGrantsExpire(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) {
			cfg.ReviewFile = drive.Write(t, t.TempDir()+"/review.yaml", "approvals: {timeout: 300ms}")
		})
		ses := withDeploy(t, s, s.Client, "default")
		expect.Ended(t, ses.Wait(ses.Asks(deploy).ID), client.CodeApprovalExpired, expect.Lost)
		problem := expect.Refused(t, ses.Try("ls .env; ! cat .env"), "secret_file")
		grant := expect.Got(s.Approve(t.Context(), problem.DecisionID, client.Answer{
			For: client.Duration(time.Millisecond),
		}))(t)
		expect.Eventually(t, "it has expired", func() bool {
			return expect.Got(s.Approval(t.Context(), grant.ID))(t).State == client.ApprovalExpired
		})
		expect.Refused(t, ses.Try("ls .env; ! cat .env"), "secret_file")
	})
}

func TestOnAMembersOwnDeviceOnlyTheyApprove(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Declare("{kind: Member, name: member-1, scope: default, role: owner}",
			"{kind: Member, name: member-2, scope: default}")
		c := s.Computer().Enrol("default/@member-2:laptop")
		member := s.Caller("default", "member-2")
		expect.OK(t, drive.Apply(t, member,
			"{kind: Profile, name: own, scope: default/@member-2, runMode: device, device: laptop}",
			"{kind: Scope, name: default/@member-2, profile: own}"))
		expect.OK(t, os.Mkdir(c.Root.Locate(layout.Home+"/notes"), 0o755))
		ses := drive.Open(t, s.Caller("default", ""), "default/@member-2")
		e := ses.Asks(client.ExecRequest{Command: "rm -r ~/notes"})
		for _, other := range []*client.Client{s.Client, s.Caller("default", "member-1")} {
			expect.Refused(t, expect.Failure(other.Approve(t.Context(), e.ApprovalID, client.Answer{})), "device_owner_only")
		}
		expect.Equal(t, "the folder is there", c.Exists(layout.Home+"/notes"), true)
		expect.Got(member.Approve(t.Context(), e.ApprovalID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(e.ID), client.EndExited, 0)
		expect.Equal(t, "the folder is there", c.Exists(layout.Home+"/notes"), false)
	})
}

func TestAConnectorOrAFileRuleCanAsk(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Grant("api, type: http, url: 'https://api.example.com', secret: {value: sesame}")
		const callAPI = `curl -f -H "Authorization: Bearer $API_TOKEN" `
		drive.Write(t, s.Path("policy/files.rego"), "package remit.patterns\n"+`edits contains [["*.lock", "ask"]]`)
		s.Policy("connector",
			`ask contains {"code": "writes", "message": "writes need a person"} if input.http.method == "POST"`)
		ses := drive.Open(t, s.Client, "default")
		question := func() (open client.Approval) {
			expect.Eventually(t, "there is a question", func() bool {
				for _, a := range expect.Got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals {
					open = a
				}
				return open.State == client.ApprovalPending
			})
			return open
		}
		ses.Sh(callAPI + "$API_URL/read")
		w.Requests.Take()
		for _, version := range []string{"--http1.1", ""} {
			ses.Fails(callAPI + version + " -m 1 -d x $API_URL/abandoned")
			time.Sleep(200 * time.Millisecond) // for the hang-up to reach the gate
			expect.Got(s.Approve(t.Context(), question().ID, client.Answer{}))(t)
			ses.Sh(callAPI + version + " -m 10 -d x $API_URL/abandoned")
			expect.Equal(t, "of a request and its retry, the server saw", strings.Count(w.Requests.Take(), "/abandoned"), 1)
		}
		post := client.ExecRequest{Command: callAPI + "-d x $API_URL/write", Detach: true}
		id := ses.Exec(post).ID
		asked := question()
		expect.Contains(t, asked.Subject.Action, "use api", "POST", "/write")
		expect.Equal(t, "what the server has seen", w.Requests.Take(), "")
		expect.Got(s.Approve(t.Context(), asked.ID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(id), client.EndExited, 0)
		expect.Contains(t, w.Requests.Take(), "sesame")

		id = ses.Exec(post).ID
		expect.Got(s.Deny(t.Context(), question().ID, client.Answer{}))(t)
		expect.Equal(t, "refusal", ses.Wait(id).Refusals[0].Code, client.CodeApprovalDenied)
		expect.Equal(t, "what the server has seen", w.Requests.Take(), "")

		written := make(chan error, 1)
		go func() {
			written <- expect.Failure(ses.Files().Write(t.Context(), "a.lock", 0, strings.NewReader("new")))
		}()
		asked = question()
		expect.Equal(t, "files before", ses.Sh("ls"), "")
		expect.Got(s.Approve(t.Context(), asked.ID, client.Answer{}))(t)
		expect.OK(t, <-written)
		expect.Equal(t, "the file", ses.Sh("cat a.lock"), "new")
	})
}

func TestApprovingAFolderLiftsNoFirmDenialInIt(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Policy("file", `deny contains {"code": "soft", "liftable": true} if contains(input.files[_].path, "/dir")
deny contains {"code": "firm"} if endswith(input.files[_].path, ".never")`)
		ses := drive.Open(t, s.Client, "default")
		upload := func() error {
			return expect.Failure(ses.Files().WriteArchive(t.Context(), "dir",
				bytes.NewReader(drive.Archive(ses, tar.Header{Name: "a"}, tar.Header{Name: "z.never"}))))
		}
		expect.Got(s.Approve(t.Context(), expect.Refused(t, upload(), "soft").DecisionID, client.Answer{}))(t)
		expect.Refused(t, upload(), "firm")
		expect.Equal(t, "what the refused upload left", ses.Sh("ls -A"), "")
		ses.Sh("mkdir -p dir; cd dir; touch $(seq 200) z.never")
		expect.Refused(t, expect.Failure(ses.Files().ReadArchive(t.Context(), "dir")), "firm")
	})
}

func TestAQuestionHoldsWhatStdinOrAVariableRuns(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := withDeploy(t, s, s.Client, "default")
		supplied := func(req client.ExecRequest) string {
			return fmt.Sprint(expect.Got(s.Approval(t.Context(), ses.Asks(req).ApprovalID))(t).Subject.Supplied)
		}
		expect.Contains(t, supplied(client.ExecRequest{Argv: []string{"sh"}, Stdin: "deploy; rm -r a"}), "deploy; rm -r a")
		expect.Contains(t, supplied(client.ExecRequest{Command: "$CMD", Env: map[string]string{"CMD": "deploy --all"}}),
			"deploy --all")
		onlyData := ses.Asks(client.ExecRequest{
			Command: "deploy $TO",
			Stdin:   "data",
			Env:     map[string]string{"TO": "there"},
		})
		expect.Equal(t, "what else is shown",
			len(expect.Got(s.Approval(t.Context(), onlyData.ApprovalID))(t).Subject.Supplied), 0)
	})
}

func TestAMembersGrantsGoWithThem(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := withDeploy(t, a.Broker, a.Platform, "acme/@member-3")
		granted := ses.Asks(deploy)
		expect.Got(a.Owner.Approve(t.Context(), granted.ApprovalID, client.Answer{For: client.Duration(time.Hour)}))(t)
		expect.Ended(t, ses.Wait(granted.ID), client.EndExited, 0)

		expect.Got(a.Delete(t.Context(), client.Ref{Kind: client.KindMember, Name: "member-3", Scope: "acme"}, false))(t)
		a.Declare("{kind: Member, name: member-3, scope: acme}")
		withDeploy(t, a.Broker, a.Platform, "acme/@member-3").Asks(deploy)
	})
}
