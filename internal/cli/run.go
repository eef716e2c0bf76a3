package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/cli/foreground"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/service/catalog"
)

// runIdle is how long the session of a run outlives a caller that was killed.
const runIdle = client.Duration(10 * time.Second)

// placementFlags change what the profile in force says.
type placementFlags struct {
	scope  string
	mode   client.RunMode
	egress client.EgressLevel
	hosts  []string
	image  string
	from   string
}

func (f *placementFlags) register(set *pflag.FlagSet) {
	set.StringVar(&f.scope, "scope", "", "where the chat lives, such as acme/eng")
	set.Var(oneOf(&f.mode, "sandbox", "paired", "device"), "mode", "run mode")
	set.Var(oneOf(&f.egress, "none", "allowlist", "public"), "egress", "egress level")
	set.StringSliceVar(&f.hosts, "allow-host", nil, "allow `HOST`[:PORT], at egress level allowlist")
	set.StringVar(&f.image, "image", "", "an OCI image, or host for this machine's /usr")
	set.StringVar(&f.from, "from", "", "start with a copy of the files of this `SESSION` or template")
}

// narrowing returns the flags as a request to a broker whose profile has the given egress.
func (f *placementFlags) narrowing(profile client.Egress) *client.Narrowing {
	n := &client.Narrowing{RunMode: f.mode, Image: f.image}
	switch {
	case len(f.hosts) > 0:
		n.Egress = &client.Egress{Level: cmp.Or(f.egress, client.EgressAllowlist), Hosts: f.hosts}
	case f.egress == client.EgressAllowlist:
		n.Egress = &client.Egress{Level: f.egress, Hosts: profile.Hosts, Rules: profile.Rules}
	case f.egress != "":
		n.Egress = &client.Egress{Level: f.egress}
	}
	return n
}

// request returns the request for a session on a named broker.
func (f *placementFlags) request(ctx context.Context, c *client.Client) (client.SessionRequest, error) {
	in, err := f.scopeOn(ctx, c)
	detail := &client.ScopeDetail{}
	if err == nil && f.egress == client.EgressAllowlist && len(f.hosts) == 0 {
		detail, err = c.DescribeScope(ctx, in)
	}
	if err != nil {
		return client.SessionRequest{}, err
	}
	return client.SessionRequest{Scope: in, Narrow: f.narrowing(detail.Profile.Egress), From: f.from}, nil
}

// scopeOn returns the scope that the flags name, or else that of the session to start from, or else the caller's own.
func (f *placementFlags) scopeOn(ctx context.Context, c *client.Client) (string, error) {
	if f.scope != "" || ids.PrefixOf(f.from) != ids.Session {
		return scopeOr(ctx, c, f.scope)
	}
	source, err := c.Session(ctx, f.from, 0)
	if err != nil {
		return "", err
	}
	return source.Scope, nil
}

type runFlags struct {
	placementFlags
	command foreground.Flags
	side    client.Side
	// The rest need a broker in this process.
	files, volumes []string
	runtime        string
	rules          localRules
	here           hereFlags
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- ARGV...",
		Short: "Run one command in a new sandbox",
		Long: `Run one command in a new sandbox, which is removed afterwards.

With REMIT_URL set, that broker runs it, and the flags can only narrow its
profile. Otherwise a broker inside this process does, and only then do -f, -v,
--policy, --review, --runtime and --here apply.

With --here the command works in this project itself. It has your toolchains, a
home of its own, and none of your other files. You are asked about each new host.

The exit status is the command's: 128+N for signal N, 124 on time-out, 125 if
Remit failed, 126 if policy refused, and 127 if the program was not found.`,
		Example: "  remit run --here --secret ANTHROPIC_API_KEY=api.anthropic.com -- opencode\n" +
			"  remit run -v \"$PWD:/workspace\" -- make test\n  remit run -t --image alpine -- sh",
		RunE: f.run,
	}
	set := cmd.Flags()
	f.command.Register(set)
	f.register(set)
	set.Var(oneOf(&f.side, "exec", "agent"), "side", "side to run on")
	f.registerLocal(set)
	f.here.register(set)
	return cmd
}

func (f *runFlags) registerLocal(set *pflag.FlagSet) {
	set.StringArrayVarP(&f.files, "file", "f", nil, "apply the resources in `FILE` first")
	set.StringArrayVarP(&f.volumes, "volume", "v", nil, "mount `HOST:PATH[:ro]` on the exec side")
	f.rules.register(set)
	set.Var(oneOf(&f.runtime, runtimes()...), "runtime", "what runs the sandbox (default auto)")
}

func (f *runFlags) run(cmd *cobra.Command, argv []string) error {
	req, err := f.command.Request(argv)
	if err := cmp.Or(err, f.here.check(cmd.Flags())); err != nil {
		return usage(cmd, err)
	}
	req.Side = f.side
	ctx, process := foreground.Begin(cmd.Context())
	process.Ended = suggestHosts
	if f.here.on {
		return f.runHere(ctx, process, req)
	}
	if isRemote() {
		return f.runRemote(ctx, cmd.Flags(), process, req)
	}

	b, err := openLocal(ctx, f.runtime, f.rules)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer closeAndSay(b)
	if f.runtime == "" || f.runtime == "auto" {
		say("using %s", b.Runtime().Name)
	}
	in, err := f.configure(ctx, b.Client())
	if err != nil {
		return err
	}
	session, err := openSession(ctx, b.Client(), client.SessionRequest{Scope: in})
	if err != nil {
		return err
	}
	return exitStatus(process.Run(ctx, b.Client(), session.ID, req, f.command.TTY))
}

func closeAndSay(c io.Closer) {
	if err := c.Close(); err != nil {
		say("%v", err)
	}
}

func refuseLocal(set *pflag.FlagSet) error {
	for _, name := range []string{"file", "volume", "policy", "review", "runtime"} {
		if set.Changed(name) {
			return fmt.Errorf("--%s works only with a broker inside this process; unset %s and %s to use one", name,
				envURL, envToken)
		}
	}
	return nil
}

// endSession ends one that was opened for a single job, even if that was interrupted.
func endSession(ctx context.Context, c *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	_, _ = c.EndSession(ctx, id) // else it ends by idleness
}

func (f *runFlags) runRemote(
	ctx context.Context, set *pflag.FlagSet, process *foreground.Process, req client.ExecRequest,
) error {
	c, err := connect()
	if err := cmp.Or(refuseLocal(set), err); err != nil {
		return err
	}
	open, err := f.request(ctx, c)
	if err != nil {
		return err
	}
	open.Narrow.Idle = runIdle
	open.Persistent = new(false) // nobody will come back to it
	session, err := openSession(ctx, c, open)
	if session != nil {
		defer endSession(ctx, c, session.ID)
	}
	if err != nil {
		return err
	}
	return exitStatus(process.Run(ctx, c, session.ID, req, f.command.TTY))
}

// configure applies the files and the flags to an in-process broker, and returns the scope to run in.
func (f *runFlags) configure(ctx context.Context, c *client.Client) (string, error) {
	if f.from != "" {
		return "", fmt.Errorf("--from needs a broker that stays; set %s and %s", envURL, envToken)
	}
	var orgs []string
	for _, name := range f.files {
		changes, err := applyFile(ctx, c, name, false)
		if err != nil {
			return "", err
		}
		for _, change := range changes.Changes {
			if org := scope.Scope(cmp.Or(change.Scope, change.Name)).Org(); org != "" && !slices.Contains(orgs, org) {
				orgs = append(orgs, org)
			}
		}
	}
	if f.scope == "" && len(orgs) > 1 {
		return "", fmt.Errorf("the resources are for the orgs %s; choose where to run with --scope",
			strings.Join(orgs, ", "))
	}
	in := cmp.Or(f.scope, strings.Join(orgs, ""), catalog.DefaultName)
	if len(f.volumes) > 0 || f.here.on || *f.narrowing(client.Egress{}) != (client.Narrowing{}) {
		if err := f.overrideProfile(ctx, c, in); err != nil {
			return "", err
		}
	}
	// If the scope cannot be described, the opening of the session says why.
	if len(f.volumes)+len(f.files) > 0 {
		if detail, err := c.DescribeScope(ctx, in); err == nil {
			suggestRepositories(detail.Profile.Mounts)
		}
	}
	return in, nil
}

// overrideProfile writes the flags into the profile in force: here the caller is the administrator.
func (f *runFlags) overrideProfile(ctx context.Context, c *client.Client, in string) error {
	detail, err := c.DescribeScope(ctx, in)
	if err != nil {
		return err
	}
	stored, err := c.Resources(ctx, detail.Profile.Ref)
	if err != nil {
		return err
	}
	p := stored.Profiles[slices.IndexFunc(stored.Profiles, func(p client.Profile) bool {
		return p.Ref == detail.Profile.Ref
	})]
	n := f.narrowing(p.Egress)
	p.RunMode = cmp.Or(n.RunMode, p.RunMode)
	p.Image = cmp.Or(n.Image, p.Image)
	if f.here.on {
		p.Irreversible = cmp.Or(p.Irreversible, client.IrreversibleAsk)
	}
	if len(f.hosts) > 0 {
		n.Egress.Hosts = append(n.Egress.Hosts, p.Egress.Hosts...)
		n.Egress.Rules = p.Egress.Rules
	}
	p.Egress = *cmp.Or(n.Egress, &p.Egress)
	for _, volume := range f.volumes {
		mount, err := parseVolume(volume)
		if err != nil {
			return fmt.Errorf("-v %s: %w", volume, err)
		}
		p.Mounts = append(p.Mounts, mount)
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	_, err = applyAndWarn(ctx, c, bytes.NewReader(text), client.ApplyOptions{Source: "flags"})
	if problem, ok := errors.AsType[*client.Problem](err); ok && problem.Code == client.CodeInvalidResource {
		return errors.New(strings.ReplaceAll(problem.Detail, "flags:1: ", ""))
	}
	return err
}
