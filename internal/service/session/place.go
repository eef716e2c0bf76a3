package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
	"github.com/remit-exec/remit/runtime"
)

// placing is a request for a placement: that of a new session, or of one that wakes.
type placing struct {
	by    guard.Principal
	asker store.Asker
	asked store.Asked
	sdk   store.SDK
	// source is where a new session's files come from, or nil.
	source *source
	waking bool
}

// place asks policy where a session is to run, and returns its seed with that placement. Nothing is stored yet.
func (s *Service) place(ctx context.Context, b *audit.Batch, req placing, from seed) (seed, error) {
	if err := s.checkSpace(); err != nil {
		return seed{}, err
	}
	terms, err := s.catalog.Terms(ctx, from.row.Scope, req.asked.Profile)
	if err != nil {
		return seed{}, err
	}
	wanted := narrowed(terms.Profile, req.asked.Narrow)
	wanted.Image = cmp.Or(req.sdk.Launch.Image, wanted.Image)
	wanted.OnStart = slices.Concat(wanted.OnStart, req.sdk.Launch.OnStart)
	if !terms.RunModes { // policy sees what would take effect
		wanted.RunMode = client.ModeSandbox
		terms.Profile.RunMode = client.ModeSandbox
	}
	placement, err := s.propose(wanted, terms, req)
	if err != nil {
		return seed{}, err
	}
	if isSetup(s.refOf(from.row).chat) {
		if err := placeSetup(&placement, terms.Profile, req.source); err != nil {
			return seed{}, err
		}
	}
	if req.source != nil && req.source.profile.Image != placement.Profile.Image {
		placement.Warnings = append(placement.Warnings, client.Warning{
			Code:    "image_differs",
			Message: fmt.Sprintf("its files were made with the image %s, and it has %s", req.source.profile.Image, placement.Profile.Image),
		})
	}
	from.row.Placement = placement
	from.devices = usedDevices{}
	ref := s.refOf(from.row)

	q := question{phase: policies.PhaseOpen, by: req.by.String(), asker: req.asker, about: target.NoDevice{}}
	q.configured = &terms.Profile
	var home *usedDevice
	if pin := placement.Device; pin != nil {
		home = from.devices.find(ref, *pin)
		from.devices[pin.ID] = home
		home.target.Locate()
		q.about = home.target
	}
	terms.Ceiling = cmp.Or(terms.Ceiling, terms.Fallback)
	input := ref.placementInput(q, terms)
	input.Configured = *guard.EffectiveFacts(&terms.Profile)
	input.InForce = terms.InForce
	input.Waking = req.waking
	input.TemplateImage = req.sdk.Launch.Image != ""
	input.IsSetup = isSetup(ref.chat)
	if req.source != nil {
		input.From = &req.source.facts
	} else if ref.startsFromEnvironment() && !req.waking {
		input.From = &policies.From{
			Kind:    "environment",
			Name:    terms.Profile.Name,
			Scope:   guard.ScopeFacts(scope.Scope(terms.Profile.Scope)),
			Profile: input.Configured,
		}
	}
	decision, err := ref.evaluate(ctx, b, q, input)
	if err != nil {
		return seed{}, err
	}
	pinDecision(&from.row.Placement, decision, home)
	return from, nil
}

// propose returns the placement that a request would get, if policy allows it as it is.
func (s *Service) propose(wanted client.Profile, terms catalog.Terms, req placing) (store.Placement, error) {
	placement := store.Placement{
		Profile:      guard.Effective(wanted),
		MemberChosen: terms.MemberChosen,
		OpenedBy:     req.asker,
		OpenerName:   req.by.String(),
		SDK:          req.sdk,
	}
	if req.asked.Persistent != nil {
		placement.Profile.Persistent = *req.asked.Persistent
	}
	if s.disks == nil {
		placement.Profile.Persistent = false
		if len(wanted.Setup) > 0 && len(wanted.Mounts) > 0 {
			problem := fault.New(client.CodeNotSupported, "the setup of profile %s would run in its mounts, as this broker lives for one job", wanted.Name)
			return placement, fault.WithHint(problem, "Put the commands under onStart, or use a broker that stays: see `remit serve`.")
		}
	} else {
		placement.Asked = &req.asked
	}
	if terms.Profile.RunMode != client.ModeDevice {
		placement.Warnings = Warnings(s.sandboxes.Runtime())
		return placement, nil
	}
	if req.asked.Narrow != nil && req.asked.Narrow.Egress != nil {
		return placement, fault.Invalid("profile %s runs on a device, whose own network cannot be narrowed",
			terms.Profile.Name)
	}
	if req.source != nil {
		return placement, fault.Invalid("profile %s runs on a device, which has its own files, so it cannot start from %s",
			terms.Profile.Name, req.asked.From)
	}
	placement.Device = &terms.Device
	placement.DeviceReach = &store.DeviceReach{Egress: wanted.Egress, Routes: wanted.Routes}
	placement.SDK.UserAlias = ""
	placement.Warnings = []client.Warning{{
		Code:    runtime.WarningLimitNotEnforced,
		Message: "no limit on cpus, memory, pids, disk: a device is no sandbox",
	}, {
		Code:    codeNotOnDevice,
		Message: ownNetworkAndFiles,
	}}
	return placement, nil
}

// narrowingOf returns the run mode and the egress that policy has decided on.
func narrowingOf(decision policies.Placement) *client.Narrowing {
	egress := client.Egress{Level: client.EgressLevel(decision.Egress.Level), Hosts: decision.Egress.Hosts}
	for _, rule := range decision.Egress.Rules {
		egress.Rules = append(egress.Rules, client.EgressRule(rule))
	}
	return &client.Narrowing{RunMode: client.RunMode(decision.RunMode), Egress: &egress}
}

// auditPlacement adds to b that the session has opened or woken, with its placement.
func (r Ref) auditPlacement(b *audit.Batch, what client.EventType, by guard.Principal) {
	where := "image " + r.Profile.Image
	if pin := r.placement.Device; pin != nil {
		where = "device " + pin.Name
	}
	summary := fmt.Sprintf("%s mode, %s", r.Profile.RunMode, where)
	if asked := r.placement.Asked; what == client.EventSessionOpened && asked != nil && asked.From != "" {
		summary += ", from " + asked.From
	}
	placement := r.placement
	placement.SDK.Launch.Env = nil // like a request's variables, they may be secrets
	audit.Add(b, r.entry(string(what), by.String(), summary), placement)
}
