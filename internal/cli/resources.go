package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/lib/plain"
)

var resourceKinds = []string{"Org", "Member", "Profile", "Connector", "Device", "Scope", "Settings"}

// parseKind takes a kind in any letter case, singular or plural.
func parseKind(text string, kinds []string) (string, error) {
	if kind, err := document.Choose(strings.TrimSuffix(strings.ToLower(text), "s"), kinds); err == nil {
		return kind, nil
	}
	return document.Choose(text, kinds)
}

func applyFile(ctx context.Context, c *client.Client, name string, dryRun bool) (*client.Changes, error) {
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	if name == "-" {
		return applyAndWarn(ctx, c, os.Stdin, client.ApplyOptions{Source: "stdin", Dir: dir, DryRun: dryRun})
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file of resources", name)
	}
	return applyAndWarn(ctx, c, f, client.ApplyOptions{Source: name, Dir: dir, DryRun: dryRun})
}

// applyAndWarn applies resources, and says the broker's warnings about them.
func applyAndWarn(
	ctx context.Context, c *client.Client, resources io.Reader, opts client.ApplyOptions,
) (*client.Changes, error) {
	changes, err := c.Apply(ctx, resources, opts)
	if err != nil {
		return nil, err
	}
	for _, warning := range changes.Warnings {
		say("warning: %s", warning.Message)
	}
	return changes, nil
}

func printChanges(changes *client.Changes, asJSON bool) error {
	if asJSON {
		return printJSON(changes.Changes)
	}
	t := newTable()
	for _, change := range changes.Changes {
		name := change.Name
		if change.Scope != "" {
			name += " in " + change.Scope
		}
		t.row(string(change.Result), string(change.Kind), name)
	}
	return t.flush()
}

func applyCommand() *cobra.Command {
	var files []string
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or replace the resources in a file, all or nothing",
		Args:  takes(0, 0),
	}
	cmd.RunE = remote(func(ctx context.Context, c *client.Client, _ []string) error {
		if len(files) != 1 {
			return usage(cmd, errors.New("give one file, which can hold many resources with --- between them"))
		}
		changes, err := applyFile(ctx, c, files[0], dryRun)
		if err != nil {
			return err
		}
		if dryRun {
			defer say("that was a dry run, and nothing has changed")
		}
		return printChanges(changes, asJSON)
	})
	cmd.Flags().StringArrayVarP(&files, "file", "f", nil, "a YAML or JSON `FILE`, or - for stdin")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check and report, and change nothing")
	return jsonFlag(cmd, &asJSON)
}

func getCommand() *cobra.Command {
	var match client.Ref
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "get [KIND [NAME]]",
		Short: "List orgs, members, profiles, connectors, devices, scopes and settings",
		Long:  "List orgs, members, profiles, connectors, devices, scopes and settings. What --json prints can be applied again.",
		Args:  takes(0, 2),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			return get(ctx, c, match, args, asJSON)
		}),
	}
	cmd.Flags().StringVar(&match.Scope, "scope", "", "only this scope and those beneath it")
	return jsonFlag(cmd, &asJSON)
}

// get lists what matches, narrowed by a kind and a name in args.
func get(ctx context.Context, c *client.Client, match client.Ref, args []string, asJSON bool) error {
	if len(args) > 0 {
		kind, err := parseKind(args[0], resourceKinds)
		if err != nil {
			return err
		}
		match.Kind = client.Kind(kind)
		match.Name = strings.Join(args[1:], "")
	}
	resources, err := c.Resources(ctx, match)
	if err != nil {
		return err
	}
	found := flatten(resources)
	if len(found) == 0 && match.Name != "" {
		return fmt.Errorf("there is no %s %q", match.Kind, match.Name)
	}
	return printResources(found, asJSON)
}

// listed is a resource of any kind, with a few words on it.
type listed struct {
	client.Ref
	summary string
	json    func() ([]byte, error)
}

func (l listed) MarshalJSON() ([]byte, error) { return l.json() }

func list[T any](ref client.Ref, resource T, summary ...string) listed {
	return listed{ref, joinSet(summary...), func() ([]byte, error) { return json.Marshal(resource) }}
}

// joinSet joins the parts that are not empty.
func joinSet(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// wordIf returns word if a condition holds, and otherwise "".
func wordIf(condition bool, word string) string {
	if condition {
		return word
	}
	return ""
}

// labelled returns "label value", or "" if there is no value.
func labelled[T ~string](label string, value T) string {
	if value == "" {
		return ""
	}
	return label + " " + string(value)
}

func flatten(r *client.Resources) []listed {
	all := []listed{}
	if r.Settings != nil {
		all = append(all, list(r.Settings.Ref, r.Settings,
			"run modes "+plain.OnOff(*r.Settings.RunModes)))
	}
	for _, o := range r.Orgs {
		all = append(all, list(o.Ref, o, labelled("private ranges", strings.Join(o.PrivateRanges, " ")),
			labelled("images", strings.Join(o.Images, " "))))
	}
	for _, m := range r.Members {
		all = append(all, list(m.Ref, m, labelled("role", m.Role), m.Email))
	}
	for _, p := range r.Profiles {
		all = append(all, list(p.Ref, p, labelled("mode", p.RunMode),
			cmp.Or(p.Device, labelled("egress", cmp.Or(p.Egress.Level, client.EgressNone))), labelled("image", p.Image)))
	}
	for _, n := range r.Connectors {
		all = append(all, list(n.Ref, n, string(n.Type), n.URL,
			cmp.Or(labelled("secret in", n.Secret.File), labelled("secret in the variable", n.Secret.Env), "secret stored")))
	}
	for _, d := range r.Devices {
		all = append(all, list(d.Ref, d))
	}
	for _, s := range r.Scopes {
		all = append(all, list(s.Ref, s, labelled("profile", s.Profile),
			labelled("connectors", strings.Join(s.Connectors, " ")), labelled("devices", strings.Join(s.Devices, " ")),
			wordIf(s.Ceiling != nil, "ceiling")))
	}
	return all
}

func printResources(resources []listed, asJSON bool) error {
	if asJSON {
		return printJSON(resources)
	}
	t := newTable("KIND", "NAME", "SCOPE", "DETAIL")
	for _, r := range resources {
		t.row(string(r.Kind), r.Name, r.Scope, r.summary)
	}
	return t.flush()
}

func deleteCommand() *cobra.Command {
	var ref client.Ref
	var yes, asJSON bool
	cmd := &cobra.Command{
		Use:   "delete KIND NAME",
		Short: "Delete a resource",
		Long:  "Delete a resource. An org or a member takes along its resources, tokens and sessions, so that is confirmed first.",
		Args:  takes(2, 2),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			kind, err := parseKind(args[0], []string{"Org", "Member", "Profile", "Connector", "Device", "Scope"})
			ref.Kind = client.Kind(kind)
			ref.Name = args[1]
			if err == nil && ref.Scope == "" && ref.Kind != client.KindOrg && ref.Kind != client.KindScope {
				ref.Scope, err = scopeOr(ctx, c, "")
				if ref.Kind == client.KindMember {
					ref.Scope = scope.Scope(ref.Scope).Org()
				}
			}
			if err == nil && !yes && (ref.Kind == client.KindOrg || ref.Kind == client.KindMember) {
				err = confirmDelete(ctx, c, ref)
			} else if err == nil && ref.Kind == client.KindDevice {
				err = confirmDevice(ctx, c, ref.Scope, ref.Name, yes)
			}
			if err != nil {
				return err
			}
			changes, err := c.Delete(ctx, ref, false)
			if err != nil {
				return err
			}
			return printChanges(changes, asJSON)
		}),
	}
	cmd.Flags().StringVar(&ref.Scope, "scope", "", "the owner of a member, profile, connector or device")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return jsonFlag(cmd, &asJSON)
}

func confirmDelete(ctx context.Context, c *client.Client, ref client.Ref) error {
	changes, err := c.Delete(ctx, ref, true)
	if err != nil {
		return err
	}
	say("this deletes %s %s with its tokens, its sessions and its other resources (%d)", ref.Kind, ref.Name,
		len(changes.Changes)-1)
	return confirm("nothing was deleted")
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// confirm asks whether to go on. If not, the error begins with otherwise.
func confirm(otherwise string) error {
	if !isTerminal(os.Stdin) {
		return errors.New(otherwise + "; pass --yes to confirm")
	}
	fmt.Fprint(os.Stderr, "Go on? [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	if _, err := document.Choose(strings.TrimSpace(answer), []string{"y", "yes"}); err != nil {
		return errors.New(otherwise)
	}
	return nil
}
