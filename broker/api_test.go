//go:build linux || darwin

package broker_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
	"github.com/remit-exec/remit/runtime"
)

// send makes a request as curl would, given as "METHOD /path body".
func send(s *inprocess.Broker, token, request string) inprocess.Answer {
	s.TB.Helper()
	return s.Send(request, "Authorization", "Bearer "+token, "Content-Type", "application/x-www-form-urlencoded")
}

func TestBadRequestsNameTheirCauseAndChangeNothing(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		execs := "POST /v1/sessions/" + ses.ID + "/execs "
		for request, want := range map[string]string{
			`POST /v1/sessions {"scope": "nobody"}`:                                     `404 unknown_org there is no org "nobody"`,
			`POST /v1/sessions {"scope": "a//b"}`:                                       "400 invalid_request \"a//b\" is not a scope",
			`POST /v1/sessions {"scope": "default/@*"}`:                                 "400 invalid_request no chat lives",
			`POST /v1/sessions {"scope": ""}`:                                           "400 invalid_request the scope is empty",
			`POST /v1/sessions {"scope": "default", "conversaton": "c"}`:                "422 invalid_request conversaton: unexpected property",
			`POST /v1/sessions {"scope": `:                                              "400 invalid_request body: unexpected end",
			`POST /v1/sessions`:                                                         "400 invalid_request request body is required",
			`POST /v1/turns {"scope": "default", "conversation": "c", "trigger": "me"}`: "422 invalid_request trigger: expected value to be one of",
			execs + `{"command": "a", "side": "exec", "Side": "other"}`:                 "422 invalid_request Side: unexpected property",
			execs + `{"command": "a", "side": "other", "side": null}`:                   `400 invalid_request "other" is not a side`,
			execs + `{}`: "400 invalid_request give either command or argv",
			execs + `{"command": "a", "argv": ["a"]}`:                     "400 invalid_request give either command or argv",
			execs + `{"command": "a\u0000"}`:                              "400 invalid_request a command, argument",
			execs + `{"command": "a", "timeout": 90}`:                     "422 invalid_request timeout: expected string",
			execs + `{"command": "a", "timeout": "soon"}`:                 `422 invalid_request body: "soon" is not a duration`,
			execs + `{"command": "a", "env": {"A=B": ""}}`:                `400 invalid_request "A=B" is not the name`,
			execs + `{"command": "` + strings.Repeat("a", 200_000) + `"}`: "413 request_too_large shell text",
			execs + `{"stdin": "` + strings.Repeat("a", 4<<20) +
				`"}`: "413 request_too_large the request is larger than 4 MiB",
			"POST /v1/resources " + strings.Repeat("#", 4<<20+1):             "413 request_too_large the request is larger than 4 MiB",
			"GET /v1/execs/exe_0/output":                                     `404 not_found there is no exec "exe_0"`,
			"GET /v1/execs/exe_0/output?ofset=1":                             "422 invalid_request query.ofset: unknown query parameter",
			"GET /v1/execs/exe_0?wait=soon":                                  "422 invalid_request query.wait",
			"PUT /v1/sessions/" + ses.ID + "/files?path=a&mode=4755 content": "422 invalid_request query.mode",
			"GET /v1/nothing":                                                "404 not_found there is no route",
		} {
			answer := send(s, s.Secret, request)
			contentType := answer.Header.Get("Content-Type")
			var p client.Problem
			expect.OK(t, json.Unmarshal([]byte(answer.Body), &p))
			if said := fmt.Sprintf("%d %s %s", answer.Status, p.Code, p.Detail); !strings.HasPrefix(said, want) ||
				p.Status != answer.Status || p.Hint == "" || contentType != "application/problem+json" {
				t.Errorf("%.90s\ngot %s: %.300s\nwant %s", request, contentType, answer.Body, want)
			}
		}
		for _, token := range []string{"", "remit_wrong"} {
			answer := send(s, token, execs+`{"command": "touch a"}`)
			expect.Equal(t, "with no good token", answer.Status, http.StatusUnauthorized)
		}
		expect.Equal(t, "sessions", len(expect.Got(s.Sessions(t.Context(), client.SessionQuery{All: true}))(t).Sessions), 1)
		expect.Equal(t, "execs", len(s.Records(client.AuditQuery{Kind: "exec"})), 0)
	})
}

func TestOpenAPIDescribesTheRoutes(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.API.PublicURL = "https://remit.example.com" })
		for _, route := range []string{"GET /healthz", "GET /readyz"} {
			expect.Equal(t, route, send(s, "", route).Status, http.StatusOK)
		}
		body := send(s, "", "GET /openapi.json").Body
		var description struct {
			Servers    []struct{ URL string }
			Paths      map[string]map[string]struct{ RequestBody json.RawMessage }
			Components struct{ Schemas map[string]json.RawMessage }
		}
		expect.OK(t, json.Unmarshal([]byte(body), &description))
		expect.Equal(t, "server", description.Servers[0].URL, "https://remit.example.com")
		expect.Contains(t, string(description.Paths["/v1/execs/{id}/stdin"]["post"].RequestBody), "octet-stream")
		for _, reference := range strings.Split(body, `"#/components/schemas/`)[1:] {
			if name, _, _ := strings.Cut(reference, `"`); description.Components.Schemas[name] == nil {
				t.Errorf("the schema %s is missing", name)
			}
		}
		manual := string(expect.Got(os.ReadFile("../docs/reference/api.md"))(t))
		for path := range description.Paths {
			expect.Contains(t, manual, path)
		}
		expect.Equal(t, "the token's mode", expect.Got(os.Stat(s.Path("data/admin.token")))(t).Mode(), 0o600)
	})
}

func TestSecretsStayOutOfTheAuditLogAndTheDatabase(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		ses.Exec(client.ExecRequest{
			Command: `: -H "Authorization: Bearer in-a-header"; echo out''put`,
			Env:     map[string]string{"NAME": "env-value"},
			Stdin:   "stdin-value",
		})
		export := s.Export()
		expect.Contains(t, export, "Bearer [redacted]", `"envNames":["NAME"]`, "decision.access", "decision.placement",
			"exec.ended")
		expect.Got(s.EndSession(t.Context(), ses.ID))(t)
		s.Stop()
		database := expect.Got(os.ReadFile(s.Path("data/remit.db")))(t)
		for _, secret := range []string{s.Secret, "env-value", "stdin-value"} {
			expect.Equal(t, secret+" is kept",
				strings.Contains(export+s.Log(), secret) || bytes.Contains(database, []byte(secret)),
				false)
		}
		expect.Equal(t, "the header or the output is audited",
			strings.Contains(export, "in-a-header") || strings.Contains(export, `output\n`), false)
	})
}

// A value longer than one of SQLite's pages is kept in pages of its own, which are freed whole.
func TestLongValuesLeaveNoTraceInTheDatabase(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		long := func(word string) string { return strings.Repeat(word, 6000) }
		ses := drive.OpenWith(t, s.Client, client.SessionRequest{
			Scope: "default",
			Env:   map[string]string{"A": long("of-session ")},
		})
		ses.Exec(client.ExecRequest{Command: "true", Env: map[string]string{"B": long("of-exec ")}, Stdin: long("of-stdin ")})
		ses.End()
		s.Stop()
		for _, path := range expect.Got(filepath.Glob(s.Path("data/remit.db*")))(t) {
			content := string(expect.Got(os.ReadFile(path))(t))
			for _, word := range []string{"of-session ", "of-exec ", "of-stdin "} {
				expect.Equal(t, word+"in "+filepath.Base(path), strings.Count(content, word), 0)
			}
		}
	})
}

func TestLongListsComeInPages(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		var documents []string
		for i := range 1100 {
			documents = append(documents,
				fmt.Sprintf("{kind: Device, name: d%d, scope: default}\n---\n{kind: Member, name: m%[1]d, scope: default}",
					i))
		}
		s.Declare(documents...)
		all := expect.Got(s.Resources(t.Context(), client.Ref{}))(t)
		expect.Equal(t, "all", fmt.Sprint(all.Settings != nil, len(all.Members), len(all.Profiles), len(all.Devices),
			len(expect.Got(s.Devices(t.Context(), ""))(t).Devices)), "true 1100 1 1100 1100")
		time.Sleep(time.Second) // so that this token is listed after the first
		s.Token("default", "m1")
		for _, path := range []string{"/v1/resources?kind=Member&limit=1", "/v1/devices?limit=1", "/v1/tokens?limit=1"} {
			page := send(s, s.Secret, "GET "+path).Body
			expect.Equal(t, path, fmt.Sprint(strings.Count(page, `"name"`), strings.Contains(page, `"next"`)), "1 true")
		}
	})
}

// unusedDriver is a driver of which a broker that refuses its configuration calls nothing.
type unusedDriver struct{ runtime.Driver }

func (unusedDriver) Info() runtime.Info { return runtime.Info{} }

func TestADriverTakesThePlaceOfARuntime(t *testing.T) {
	driver := unusedDriver{}
	for want, cfg := range map[string]broker.Config{
		"either a driver, or a runtime's name": {Runtime: broker.RuntimeConfig{Driver: driver, Name: broker.RuntimeDocker}},
		"name and address": {
			Runtime: broker.RuntimeConfig{Driver: driver, Address: "/run/engine.sock"},
		},
		"an ephemeral broker takes no driver": {Runtime: broker.RuntimeConfig{Driver: driver}, Ephemeral: true},
	} {
		cfg.DataDir = t.TempDir()
		expect.Contains(t, fmt.Sprint(expect.Failure(broker.Open(t.Context(), cfg))), want)
	}
}
