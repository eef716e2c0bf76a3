package catalog

import (
	"cmp"
	"fmt"
	"net/mail"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// checker checks one resource on its own, and puts its values in their usual form.
type checker struct {
	doc *document.Document
	// dir is the folder of the document's file on the broker's host, or "" if the caller has named none.
	dir string
}

func (c checker) note(field string, err error) {
	if err != nil {
		c.doc.Complain(field, "%s: %v", field, err)
	}
}

func (c checker) require(field string, ok bool, format string, args ...any) {
	if !ok {
		c.note(field, fmt.Errorf(format, args...))
	}
}

// checkRef checks that a reference has the parts that its kind needs, and returns the field at fault.
func checkRef(ref client.Ref) (field string, err error) {
	owner, ownerErr := scope.Parse(ref.Scope)
	owned := ref.Kind == client.KindMember || ref.Kind == client.KindProfile || ref.Kind == client.KindConnector ||
		ref.Kind == client.KindDevice
	switch {
	case !owned && ref.Scope != "":
		return "scope", fmt.Errorf("kind %s takes no scope", ref.Kind)
	case ref.Kind == client.KindSettings && ref.Name != "":
		return "name", fmt.Errorf("kind %s takes no name", ref.Kind)
	case ref.Kind == client.KindSettings:
		return "", nil
	case ref.Name == "":
		return "name", fmt.Errorf("kind %s needs a name", ref.Kind)
	case ref.Kind == client.KindScope:
		_, err := scope.Parse(ref.Name)
		return "name", err
	case owned && ref.Scope == "":
		return "scope", fmt.Errorf("say who owns this %s, such as the org %q", ref.Kind, DefaultName)
	case owned && ownerErr != nil:
		return "scope", ownerErr
	case ref.Kind == client.KindMember && owner.Kind() != scope.Org:
		return "scope", fmt.Errorf("a Member belongs to an org, such as %q", owner.Org())
	case owned && owner.Kind() != scope.Org && owner.Kind() != scope.Direct:
		return "scope", fmt.Errorf("a %s belongs to an org or a direct chat; give it to %q, and name it in the Scope %q",
			ref.Kind, owner.Org(), owner)
	}
	return "name", scope.CheckName(ref.Name)
}

func (c checker) ref(ref client.Ref) client.Ref {
	c.note(checkRef(ref))
	return ref
}

func (c checker) settings(s *client.Settings) client.Ref {
	c.require("runModes", s.RunModes != nil, "set it to true or false")
	return c.ref(s.Ref)
}

var imagePattern = regexp.MustCompile(`^[\w*][\w.:/@*-]*$`)

func (c checker) org(o *client.Org) client.Ref {
	for i := range o.PrivateRanges {
		c.prefix(fmt.Sprintf("privateRanges[%d]", i), o.PrivateRanges[i])
	}
	for i, image := range o.Images {
		c.require(fmt.Sprintf("images[%d]", i), imagePattern.MatchString(image),
			"%.200q is not an image or a pattern such as python:*", image)
	}
	c.require("quotas", min(o.Quotas.Sessions, o.Quotas.Execs, o.Quotas.RequestsPerMinute, int64(o.Quotas.Storage)) >= 0,
		"none of them can be negative")
	return c.ref(o.Ref)
}

func (c checker) member(m *client.Member) client.Ref {
	m.Role = cmp.Or(m.Role, client.RoleMember)
	m.Email = foldEmail(m.Email)
	address, err := mail.ParseAddress(m.Email)
	c.require("email", m.Email == "" || err == nil && address.Address == m.Email && len(m.Email) <= 254,
		"it is like name@example.com")
	return c.ref(m.Ref)
}

var runtimeName = regexp.MustCompile(`^(\w[\w.-]*)?$`)

func (c checker) profile(p *client.Profile) client.Ref {
	c.require("runMode", p.RunMode != client.ModeDevice || p.Device != "", "say which device, as in `device: laptop`")
	c.require("device", p.RunMode == client.ModeDevice || p.Device == "", "it goes with `runMode: device`")
	if p.Device != "" {
		c.note("device", scope.CheckName(p.Device))
	}
	c.note("image", CheckImage(p.Image))
	c.note("agentImage", CheckImage(p.AgentImage))
	c.require("ociRuntime", runtimeName.MatchString(p.OCIRuntime),
		"give the name that the engine knows it by, such as runsc")
	if p.RunMode == client.ModeDevice {
		c.warnOfUnusedOnDevice(p)
	}
	c.start(p)
	c.bounds("", &p.Egress, p.Routes, p.Limits, p.Timeouts)
	targets := map[string]bool{}
	for i := range p.Mounts {
		m := &p.Mounts[i]
		field := fmt.Sprintf("mounts[%d]", i)
		c.note(field, c.resolveMount(m))
		top, _, _ := strings.Cut(strings.TrimPrefix(m.Target, "/"), "/")
		c.require(field, path.IsAbs(m.Source) && path.IsAbs(m.Target),
			"source and target must be absolute paths, or start with ~/")
		c.require(field, !slices.Contains([]string{"/", "/proc", "/dev", "/sys", layout.Dir}, "/"+top),
			"nothing can be mounted at %s", m.Target)
		c.require(field, !targets[m.Target], "%s is mounted twice", m.Target)
		targets[m.Target] = true
	}
	return c.ref(p.Ref)
}

// start checks what a profile's sessions start from, and with.
func (c checker) start(p *client.Profile) {
	if p.Template != "" {
		c.note("template", scope.CheckName(p.Template))
		c.require("template", p.RunMode != client.ModeDevice, "a device has its own files, so it cannot start from a template")
	}
	c.require("setup", len(p.Setup) == 0 || p.RunMode != client.ModeDevice, "a device has its own files, so it has no setup; use onStart")
	c.commands("setup", p.Setup)
	c.commands("onStart", p.OnStart)
	c.note("env", CheckEnv(p.Env))
	size := 0
	for name, value := range p.Env {
		size += len(name) + len(value) + 2
	}
	c.require("env", size <= 64<<10, "it is up to 64 KiB; put large data in a file")
}

func (c checker) commands(field string, commands []string) {
	const maxCommands, maxCommand = 32, 16 << 10
	c.require(field, len(commands) <= maxCommands, "it has at most %d commands", maxCommands)
	for i, command := range commands {
		valid := strings.TrimSpace(command) != "" && len(command) <= maxCommand && !strings.ContainsRune(command, 0)
		c.require(fmt.Sprintf("%s[%d]", field, i), valid, "a command is not empty, has no NUL byte, and is up to 16 KiB long")
	}
}

// CheckEnv checks the names and the values of variables.
func CheckEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return fmt.Errorf("%.80q is not the name of a variable, or its value holds a NUL byte", name)
		}
	}
	return nil
}

// resolveMount makes a mount's paths absolute where it can. A ~ is the broker's home in the source, and the sandbox's in
// the target.
func (c checker) resolveMount(m *client.Mount) error {
	if rest, inHome := tree.CutHome(m.Target); inHome {
		m.Target = path.Join(layout.Home, rest)
	}
	m.Target = path.Clean(m.Target)
	source, err := tree.ExpandHome(m.Source)
	if source != "" && !path.IsAbs(source) && path.IsAbs(c.dir) {
		source = path.Join(c.dir, source)
	}
	m.Source = path.Clean(source)
	return err
}

func (c checker) scope(s *client.Scope) client.Ref {
	members := scope.Scope(s.Name).Kind() == scope.Members
	c.require("profile", !members || s.Profile == "",
		"a direct chat uses its member's choice or the org's default, so this scope takes no profile")
	c.require("ceiling", members || s.Ceiling == nil, "a ceiling belongs on the scope %s",
		scope.AllMembers(scope.Scope(s.Name).Org()))
	c.require("connectors", len(s.Connectors) <= maxGrants, "a scope lists at most %d", maxGrants)
	c.require("devices", len(s.Devices) <= maxGrants, "a scope lists at most %d", maxGrants)
	if s.Ceiling != nil {
		c.bounds("ceiling.", &s.Ceiling.Egress, s.Ceiling.Routes, s.Ceiling.Limits, s.Ceiling.Timeouts)
	}
	return c.ref(s.Ref)
}

// bounds checks what a profile and a ceiling have in common.
func (c checker) bounds(
	prefix string, egress *client.Egress, routes []client.Route, limits client.Limits, timeouts client.Timeouts,
) {
	c.note(prefix+"egress", CheckEgress(egress))
	for i := range routes {
		c.route(fmt.Sprintf("%sroutes[%d]", prefix, i), &routes[i])
	}
	between(c, prefix+"limits.cpus", limits.CPUs, 0.01, 1024)
	between(c, prefix+"limits.memory", limits.Memory, 32*client.MiB, 16*client.TiB)
	between(c, prefix+"limits.pids", limits.Pids, 32, 1<<22)
	between(c, prefix+"limits.disk", limits.Disk, client.MiB, 8*client.TiB)
	between(c, prefix+"limits.output", limits.Output, client.KiB, client.GiB)
	between(c, prefix+"limits.sessionOutput", limits.SessionOutput, client.MiB, client.TiB)
	between(c, prefix+"limits.connections", limits.Connections, 1, 2048)
	between(c, prefix+"limits.connectionsPerMinute", limits.ConnectionsPerMinute, 1, 10_000_000)
	between(c, prefix+"limits.gateAudit", limits.GateAudit, 64*client.KiB, client.TiB)
	between(c, prefix+"limits.upload", limits.Upload, client.KiB, 1024*client.TiB)
	const second, year = client.Duration(time.Second), client.Duration(365 * 24 * time.Hour)
	between(c, prefix+"timeouts.idle", timeouts.Idle, second, year)
	between(c, prefix+"timeouts.maxLife", timeouts.MaxLife, second, year)
	between(c, prefix+"timeouts.turnIdle", timeouts.TurnIdle, second, year)
	between(c, prefix+"timeouts.paused", timeouts.Paused, second, year)
	between(c, prefix+"timeouts.keepFiles", timeouts.KeepFiles, second, year)
}

func between[T ~int64 | ~float64](c checker, field string, value, low, high T) {
	c.require(field, value == 0 || (low <= value && value <= high), "%v is not between %v and %v", value, low, high)
}

// CheckImage checks the name of an image, which may be empty.
func CheckImage(image string) error {
	if _, err := reference.ParseNormalizedNamed(image); image != "" && err != nil {
		return fmt.Errorf("%.200q is not the name of an image: %w", image, err)
	}
	return nil
}
