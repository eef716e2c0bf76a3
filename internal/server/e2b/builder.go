package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

const (
	// baseImage is the SDK's default, and stands for the image of the profile in force.
	baseImage = "e2bdev/base"
	maxSteps  = 200
	// maxLaunch bounds the variables and the commands that a template gives each session.
	maxLaunch = 32 << 10
)

// recipe is what the SDK sends to start a build.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       json.RawMessage
	Steps                   []step
	StartCmd, ReadyCmd      string
	// Force changes nothing, since nothing is cached.
	Force bool
}

type stepType string

// The steps, each with its arguments.
const (
	stepRun     stepType = "RUN"     // a command, and maybe a user
	stepCopy    stepType = "COPY"    // a source, a destination, and maybe a user and a mode
	stepEnv     stepType = "ENV"     // names and values in turn
	stepWorkDir stepType = "WORKDIR" // a folder
	stepUser    stepType = "USER"    // a user
)

type step struct {
	Type      stepType
	Args      []string
	FilesHash string
	// These concern only the SDK's own upload, and E2B's cache.
	Force, ForceUpload, ResolveSymlinks, Gzip bool
}

// arg returns "" for one that is left out.
func (s step) arg(n int) string {
	if n >= len(s.Args) {
		return ""
	}
	return s.Args[n]
}

func (r recipe) check() error {
	if len(r.FromImageRegistry) > 0 && string(r.FromImageRegistry) != "null" {
		return unsupported("take a registry's login from a caller", "The service administrator logs the broker in to the registry.")
	}
	if len(r.Steps) > maxSteps {
		return fault.New(client.CodeTooLarge, "a template has up to %d steps", maxSteps)
	}
	for _, s := range r.Steps {
		if !slices.Contains([]stepType{stepRun, stepCopy, stepEnv, stepWorkDir, stepUser}, s.Type) {
			return unsupported(fmt.Sprintf("have the step %.40q", s.Type), "Use run, copy, env, workdir and user.")
		}
		if s.arg(0) == "" || (s.Type == stepCopy && s.arg(1) == "") || (s.Type == stepEnv && len(s.Args)%2 != 0) {
			return fault.Invalid("a step %s lacks an argument", s.Type)
		}
	}
	if err := catalog.CheckImage(r.FromImage); err != nil {
		return fault.Invalid("%v", err)
	}
	return nil
}

// builder runs one build.
type builder struct {
	door   *Door
	who    guard.Principal
	build  *build
	inbox  *client.Session
	name   string
	recipe recipe

	// step names the one that is running, as in [buildFailure].
	step    string
	session session.Ref
	// launch is as the steps so far have left it.
	launch session.Launch
}

func (b *builder) run(ctx context.Context) error {
	b.step = "base"
	if err := b.open(ctx); err != nil {
		return err
	}
	for i, s := range b.recipe.Steps {
		b.step = strconv.Itoa(i + 1)
		shown := s.arg(0)
		if s.Type == stepCopy {
			shown += " " + s.arg(1)
		}
		b.build.say(fmt.Sprintf("[%d/%d] %s %s", i+1, len(b.recipe.Steps), s.Type, shown))
		if err := b.do(ctx, s); err != nil {
			return err
		}
	}
	b.step = "finalize"
	return b.save(ctx)
}

func (b *builder) open(ctx context.Context) error {
	sessions := b.door.cfg.Sessions
	open, err := b.door.requestFor(ctx, b.who, b.inbox.Scope, cmp.Or(b.recipe.FromTemplate, baseTemplate))
	if err != nil {
		return err
	}
	if image := b.recipe.FromImage; image != "" && image != baseImage && image != b.inbox.Image {
		open.SDK.Launch.Image = image
	}
	b.launch = open.SDK.Launch
	b.launch.Env = maps.Collect(maps.All(b.launch.Env))
	open.SDK.Launch.OnStart = nil
	open.Persistent = new(false)
	open.Timeout = client.Duration(buildWithin)
	open.Wait = new(startWithin)
	s, err := sessions.OpenWith(ctx, b.who, open)
	if client.CodeOf(err) == "wider_than_profile" {
		return fault.WithHint(fault.From(err), "The service administrator can list the image in the Org resource.")
	}
	if err != nil {
		return err
	}
	b.build.say(fmt.Sprintf("Building in session %s, under profile %s, with the image %s", s.ID, s.Profile, s.Image))
	b.session, err = sessions.Find(ctx, b.who, s.ID)
	if err == nil && s.RunMode == client.ModeDevice {
		return unsupported("build a template on a device", "Start from an image, or from a profile with a sandbox.")
	}
	return err
}

func (b *builder) do(ctx context.Context, s step) error {
	switch s.Type {
	case stepRun:
		return b.command(ctx, s.arg(0), cmp.Or(s.arg(1), b.launch.User))
	case stepCopy:
		return b.copyFiles(ctx, s)
	case stepEnv:
		return b.setEnv(ctx, s.Args)
	case stepWorkDir:
		b.launch.Dir = b.resolve(s.arg(0))
		_, err := b.door.cfg.Files.MakeDir(ctx, b.who, b.file(b.launch.Dir))
		if client.CodeOf(err) == client.CodeFileExists {
			return nil
		}
		return b.withRootHint(err)
	case stepUser:
		b.launch.User = s.arg(0)
	}
	return nil
}

// resolve makes a step's path absolute.
func (b *builder) resolve(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(cmp.Or(b.launch.Dir, layout.AliasHome(usualUser)), name)
}

func (b *builder) withRootHint(err error) error {
	if client.CodeOf(err) == client.CodeFileError && !b.session.Profile.Root {
		return fault.WithHint(fault.From(err), "Without `root: true` in the profile, a build writes only in /home/user.")
	}
	return err
}

func (b *builder) request(command, user string) (client.ExecRequest, error) {
	req := client.ExecRequest{Command: command, Cwd: b.launch.Dir, Env: b.launch.Env}
	return runAs(req, user), checkUser(b.session, user)
}

// command runs shell text, whose output goes to the log.
func (b *builder) command(ctx context.Context, text, user string) error {
	req, err := b.request(text, user)
	if err != nil {
		return err
	}
	req.Detach = true
	e, err := b.door.cfg.Execs.Start(ctx, b.who, b.session.ID, req)
	if err != nil {
		return err
	}
	var lastLine string
	err = b.door.use(ctx, call{who: b.who}, e.ID, func(ctx context.Context, h *exec.Handle) error {
		lastLine, err = b.logOutput(ctx, h)
		if err == nil {
			e, err = h.Status(ctx, 0)
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case e.Error != nil:
		return e.Error
	case *e.ExitCode != 0:
		return fault.New(client.CodeSetupFailed, "`%s` exited with status %d: %s", plain.Cut(text, 200), *e.ExitCode, plain.Cut(lastLine, 500))
	}
	return nil
}

// logOutput follows a command to its end.
func (b *builder) logOutput(ctx context.Context, h *exec.Handle) (lastLine string, _ error) {
	reader, err := h.Read(map[client.Stream]int64{client.Stdout: 0, client.Stderr: 0}, true)
	if err != nil {
		return "", err
	}
	defer reader.Close()
	for {
		chunk, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return lastLine, nil
		}
		if err != nil {
			return "", err
		}
		for line := range strings.Lines(string(chunk.Data)) {
			lastLine = strings.TrimRight(line, "\r\n")
			b.build.say(lastLine)
		}
	}
}

// inDoubleQuotes leaves a shell to expand only what begins with a dollar sign.
var inDoubleQuotes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`")

// setEnv takes names and values in turn. As in a Dockerfile, a value can name a variable, such as $PATH.
func (b *builder) setEnv(ctx context.Context, pairs []string) error {
	for pair := range slices.Chunk(pairs, 2) {
		name, value := pair[0], pair[1]
		if strings.Contains(value, "$") {
			req, _ := b.request(`printf %s "`+inDoubleQuotes.Replace(value)+`"`, usualUser) // that user needs no root
			e, err := b.door.cfg.Execs.Start(ctx, b.who, b.session.ID, req)
			if err != nil {
				return err
			}
			if e.ExitCode == nil || *e.ExitCode != 0 {
				return fault.Invalid("the value of %.80s cannot be expanded: %.200s", name, e.Stderr)
			}
			value = e.Stdout
		}
		b.launch.Env[name] = value
	}
	if err := catalog.CheckEnv(b.launch.Env); err != nil {
		return fault.Invalid("%v", err)
	}
	return nil
}

// onStart returns the commands with which each session starts the template's server, and waits for it.
func (b *builder) onStart() (commands []string) {
	asLaunched := func(command string) string {
		words := []string{"sh", "-c", "cd " + plain.Shell([]string{b.resolve(".")}) + " && {\n" + command + "\n}"}
		if !isUsual(b.launch.User) {
			words = append([]string{layout.Sudo, "--user", b.launch.User, "--"}, words...)
		}
		return plain.Shell(words)
	}
	if b.recipe.StartCmd != "" {
		commands = append(commands, asLaunched(b.recipe.StartCmd)+" >/tmp/start.log 2>&1 &")
	}
	if b.recipe.ReadyCmd != "" {
		commands = append(commands, "until "+asLaunched(b.recipe.ReadyCmd)+"; do sleep 0.2; done")
	}
	return commands
}

func (b *builder) save(ctx context.Context) error {
	if commands := b.onStart(); commands != nil {
		b.launch.OnStart = commands
	}
	if text, _ := json.Marshal(b.launch); len(text) > maxLaunch { // it has only text
		return fault.New(client.CodeTooLarge, "a template's variables and start command can be up to %d KiB", maxLaunch>>10)
	}
	if err := checkUser(b.session, b.launch.User); err != nil {
		return err
	}
	sessions := b.door.cfg.Sessions
	if inbox, err := sessions.Find(ctx, b.who, b.inbox.ID); err != nil || !inbox.Live() {
		return cmp.Or(err, error(fault.Invalid("a later build of %s has taken the place of this one", b.name)))
	}
	template := client.TemplateRequest{Name: b.name, SessionID: b.session.ID, Replace: true}
	_, err := sessions.SaveTemplateWith(ctx, b.who, session.TemplateRequest{TemplateRequest: template, Launch: &b.launch})
	return err
}

// problemOf returns what the caller is told of err, or nil.
func (b *builder) problemOf(ctx context.Context, err error) *client.Problem {
	if err == nil {
		return nil
	}
	return telemetry.Problem(ctx, b.door.cfg.Logger, err)
}
