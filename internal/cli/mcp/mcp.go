// Package mcp offers a session to a model, as the tools of the Model Context Protocol. It is a client of the
// API like any other, so policy and audit apply.
package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/version"
)

// Place is where a tool works.
type Place struct {
	Client    *client.Client
	SessionID string
	// Renewed says that the session of earlier calls has ended.
	Renewed bool
}

func (p Place) files() client.Files { return p.Client.Files(p.SessionID, client.SideExec) }

// Locate returns the place for a call. Over stdio there is no header.
type Locate func(context.Context, http.Header) (Place, error)

const instructions = `These tools work in one session: a sandbox, or somebody's computer. Relative paths start at its work directory, and files last as long as it does.
Policy decides each call. A refusal says what to do instead: follow that, and do not look for another way to the same end.`

func newServer(locate Locate) *sdk.Server {
	s := sdk.NewServer(&sdk.Implementation{Name: "remit", Version: version.String()}, &sdk.ServerOptions{
		Instructions: instructions,
	})
	reads := &sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	changes := &sdk.ToolAnnotations{OpenWorldHint: new(false)}
	var e editor
	add(s, locate, &sdk.Tool{
		Name:        "run",
		Description: "Run a shell command, and return its exit status and output. Long output is cut in the middle. Each command has a new shell.",
	}, run)
	add(s, locate, &sdk.Tool{Name: "wait", Description: "Wait for a command that run has left going, or kill it."}, wait)
	add(s, locate, &sdk.Tool{
		Name:        "read",
		Description: "Read a text file, with line numbers. A long one comes a part at a time.",
		Annotations: reads,
	}, read)
	add(s, locate, &sdk.Tool{
		Name:        "write",
		Description: "Create or replace a file, and the folders above it.",
		Annotations: changes,
	}, e.write)
	add(s, locate, &sdk.Tool{
		Name:        "edit",
		Description: "Replace an exact piece of text in a file.",
		Annotations: changes,
	}, e.edit)
	add(s, locate, &sdk.Tool{Name: "list", Description: "List a folder.", Annotations: reads}, list)
	add(s, locate, &sdk.Tool{
		Name:        "link",
		Description: "Make a URL by which the person sees a web server of the session in their browser, or fetches one file.",
	}, link)
	add(s, locate, &sdk.Tool{
		Name:        "capabilities",
		Description: "Say where commands run, what they can reach, which skills there are, and what is refused here.",
		Annotations: reads,
	}, capabilities)
	return s
}

// ServeStdio serves one client on stdin and stdout, until that or ctx ends.
func ServeStdio(ctx context.Context, locate Locate) error {
	return newServer(locate).Run(ctx, &sdk.StdioTransport{})
}

// Handler serves streamable HTTP. It keeps nothing between requests.
func Handler(locate Locate) http.Handler {
	s := newServer(locate)
	// Each request has a token, which no page elsewhere knows, so a proxy may give any Host.
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s },
		&sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true, PropagateRequestCancellation: true})
}

// add adds a tool, whose failures are results, so that the model reads them.
func add[In any](s *sdk.Server, locate Locate, tool *sdk.Tool, do func(context.Context, Place, In) (string, error)) {
	sdk.AddTool(s, tool, func(ctx context.Context, req *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		var text string
		at, err := locate(ctx, cmp.Or(req.Extra, &sdk.RequestExtra{}).Header)
		err = cmp.Or(err, checkPaths(req.Params.Arguments))
		if err == nil {
			text, err = do(ctx, at, in)
		}
		if err != nil {
			text = strings.TrimSpace(text + "\n" + explain(err))
		}
		if at.Renewed {
			text = "The earlier session had ended, so this is a new one, without its files and processes.\n" + text
		}
		return &sdk.CallToolResult{
			Content: []sdk.Content{&sdk.TextContent{Text: strings.ToValidUTF8(text, "\uFFFD")}},
			IsError: err != nil,
		}, nil, nil
	})
}

// checkPaths refuses a tilde. It would name a folder of that name, which a model then removes with `rm -rf ~`.
func checkPaths(arguments json.RawMessage) error {
	var named struct{ Path, Cwd string }
	if json.Unmarshal(arguments, &named) == nil && strings.HasPrefix(named.Path+named.Cwd+"/", "~/") {
		return errors.New("~ is not expanded here; give a relative path, or the full one that `echo ~` shows")
	}
	return nil
}

func explain(err error) string {
	p, isProblem := errors.AsType[*client.Problem](err)
	switch {
	case !isProblem:
		return err.Error()
	case p.DecisionID != "":
		return fmt.Sprintf("Refused: %s [%s]\nWhat to do: %s\nDecision: %s", p.Detail, p.Code, p.Hint, p.DecisionID)
	case p.Code == client.CodeInvalidRequest: // whose hint is about the API
		return p.Detail
	}
	return fmt.Sprintf("%s [%s]\nWhat to do: %s", p.Detail, p.Code, p.Hint)
}

func capabilities(ctx context.Context, at Place, _ struct{}) (string, error) {
	s, err := at.Client.Session(ctx, at.SessionID, 0)
	if err != nil {
		return "", err
	}
	can, err := at.Client.Capabilities(ctx, at.SessionID)
	if err != nil {
		return "", err
	}
	lines := []string{fmt.Sprintf("Commands run in a sandbox with the image %s, and not as root.", s.Image)}
	if s.Device != "" {
		lines[0] = fmt.Sprintf("Commands run on the computer %s, as its user. It is no sandbox.", s.Device)
	}
	hosts := s.Egress.Hosts
	for _, rule := range s.Egress.Rules {
		hosts = append(hosts, "parts of "+rule.Host)
	}
	lines = append(lines, strings.TrimSpace(fmt.Sprintf("Network: %s %s", s.Egress.Level, strings.Join(hosts, ", "))))
	for _, grant := range s.Connectors {
		const usage = "Its variables are in the environment, and the real secret is added on the way out."
		lines = append(lines, fmt.Sprintf("Connector %s (%s): %s. %s", grant.Name, grant.Type, grant.URL, usage))
	}
	state := func(refusal *client.Obstacle) string {
		if refusal == nil {
			return "allowed"
		}
		return strings.TrimSpace(fmt.Sprintf("refused, as %s. %s", refusal.Reason, refusal.Hint))
	}
	for _, c := range can.Capabilities {
		lines = append(lines, fmt.Sprintf("%s: %s", c.Name, state(c.Refusal)))
	}
	for _, skill := range can.Skills {
		lines = append(lines,
			fmt.Sprintf("Skill %s, in %s: %s. %.300s", skill.Name, skill.Path, state(skill.Refusal), skill.Description))
	}
	return strings.Join(lines, "\n"), nil
}
