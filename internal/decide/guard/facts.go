package guard

import (
	"cmp"
	"maps"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

// ScopeFacts returns a scope as policy sees it.
func ScopeFacts(s scope.Scope) policies.Scope {
	facts := policies.Scope{Name: string(s), Kind: string(s.Kind()), Org: s.Org(), Member: s.Member()}
	if kind := s.Kind(); kind == scope.Workspace || kind == scope.Channel {
		facts.Workspace = s.Part(1)
		facts.Channel = s.Part(2)
	}
	return facts
}

// ProfileFacts returns a profile, whose defaults are filled in, as policy sees it. Nil stays nil.
func ProfileFacts(p *client.Profile) *policies.Profile {
	if p == nil {
		return nil
	}
	seconds := func(d client.Duration) float64 { return time.Duration(d).Seconds() }
	facts := &policies.Profile{
		Name:       p.Name,
		Scope:      p.Scope,
		RunMode:    string(p.RunMode),
		Device:     p.Device,
		Image:      p.Image,
		AgentImage: p.AgentImage,
		OCIRuntime: p.OCIRuntime,
		Root:       p.Root,
		Egress: policies.Egress{
			Level: string(p.Egress.Level),
			Hosts: append([]string{}, p.Egress.Hosts...),
			Rules: []policies.EgressRule{},
		},
		Routes: []policies.Route{},
		Mounts: []policies.Mount{},
		Limits: policies.Limits{
			CPUs:                 p.Limits.CPUs,
			Memory:               int64(p.Limits.Memory),
			Pids:                 p.Limits.Pids,
			Disk:                 int64(p.Limits.Disk),
			Output:               int64(p.Limits.Output),
			SessionOutput:        int64(p.Limits.SessionOutput),
			Connections:          p.Limits.Connections,
			ConnectionsPerMinute: p.Limits.ConnectionsPerMinute,
			GateAudit:            int64(p.Limits.GateAudit),
			Upload:               int64(p.Limits.Upload),
		},
		Timeouts: policies.Timeouts{
			Idle:     seconds(p.Timeouts.Idle),
			MaxLife:  seconds(p.Timeouts.MaxLife),
			TurnIdle: seconds(p.Timeouts.TurnIdle),
		},
		Persistent: p.Persistent,
		Retention:  policies.Retention{Paused: seconds(p.Timeouts.Paused), KeepFiles: seconds(p.Timeouts.KeepFiles)},
		Template:   p.Template,
		OnStart:    append([]string{}, p.OnStart...),
		Setup:      append([]string{}, p.Setup...),
		Env:        map[string]string{},

		Irreversible: string(cmp.Or(p.Irreversible, client.IrreversibleFlag)),
	}
	maps.Copy(facts.Env, p.Env)
	for _, rule := range p.Egress.Rules {
		facts.Egress.Rules = append(facts.Egress.Rules, policies.EgressRule(rule))
	}
	for _, route := range p.Routes {
		facts.Routes = append(facts.Routes, policies.Route(route))
	}
	for _, mount := range p.Mounts {
		facts.Mounts = append(facts.Mounts, policies.Mount(mount))
	}
	return facts
}

// Effective returns what a profile gives. On a device, that is the computer's own network and files.
func Effective(p client.Profile) client.Profile {
	if p.RunMode == client.ModeDevice {
		p.Egress = client.Egress{Level: client.EgressUnrestricted}
		p.Routes = nil
		p.Mounts = nil
		p.Root = false
	} else {
		p.Device = ""
	}
	return p
}

// EffectiveFacts is [ProfileFacts] of what a profile gives.
func EffectiveFacts(p *client.Profile) *policies.Profile {
	if p == nil {
		return nil
	}
	return ProfileFacts(new(Effective(*p)))
}

// ConnectorFacts returns a connector as policy sees it.
func ConnectorFacts(g connector.Grant) policies.Connector {
	return policies.Connector{
		Name:      g.Name,
		Type:      string(g.Type),
		Scope:     g.Scope,
		GrantedAt: g.GrantedAt,
		Host:      g.Target.Host,
		Port:      g.Target.Port,
		Path:      g.Target.Path,
		Methods:   g.Methods,
		Paths:     g.Paths,
		ReadOnly:  g.ReadOnly,
	}
}
