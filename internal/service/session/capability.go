package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

var (
	// operating are the capabilities that each concern one device.
	operating = []client.Capability{
		client.CanUseTerminal, client.CanTransferFiles, client.CanTakeScreenshots, client.CanUseDesktop,
	}
	capabilities = append([]client.Capability{
		client.CanUseConnectors, client.CanUseMCP, client.CanPublishArtifacts, client.CanListDevices, client.CanReadDevices,
	}, operating...)
)

// Capabilities has policy say what the session can do, and which of its skills it is offered.
func (r Ref) Capabilities(
	ctx context.Context, p guard.Principal, skills []client.Skill, facts []policies.Skill,
) (*client.Capabilities, error) {
	decision, err := r.askLive(ctx, p, func(q *question) { q.skills = facts })
	if err != nil {
		return nil, err
	}
	report := &client.Capabilities{Skills: append([]client.Skill{}, skills...)}
	if ses, isHeld := r.service.held(r.ID); isHeld {
		report.Confinement = ses.confinement()
	}
	for _, name := range capabilities {
		refusal := withheld(decision, string(name))
		report.Capabilities = append(report.Capabilities, client.CapabilityStatus{
			Name:    name,
			Allowed: refusal == nil,
			Refusal: refusal,
		})
	}
	for i := range report.Skills {
		skill := &report.Skills[i]
		skill.Refusal = cmp.Or(skill.Refusal, withheld(decision, "skill:"+skill.Name))
		skill.Offered = skill.Refusal == nil
	}
	return report, nil
}

// withheld returns why a decision withholds a capability, or nil.
func withheld(decision policies.Placement, capability string) *client.Obstacle {
	for _, w := range decision.Withheld {
		if w.Capability == capability {
			return &client.Obstacle{Code: client.Code(cmp.Or(w.Code, "denied")), Reason: w.Message, Hint: w.Hint}
		}
	}
	return nil
}

// CheckCapability decides one use of a capability.
func (s *Service) CheckCapability(
	ctx context.Context, p guard.Principal, id string, req client.CapabilityRequest,
) (Ref, error) {
	if !slices.Contains(capabilities, req.Capability) {
		return Ref{}, fault.Invalid("%.80q is not a capability", req.Capability)
	}
	if slices.Contains(operating, req.Capability) != (req.Device != "") {
		return Ref{}, fault.Invalid("name a device for its terminal, files, screenshot or desktop, and for nothing else")
	}
	ref, err := s.findAuthorized(ctx, p, id, policies.SessionRead)
	if err != nil {
		return ref, err
	}
	return ref, ref.checkCapability(ctx, p, req)
}

func (r Ref) checkCapability(ctx context.Context, p guard.Principal, req client.CapabilityRequest) error {
	var about target.Admitter = target.NoDevice{}
	if req.Device != "" {
		pin, err := r.locateDevice(ctx, req.Device)
		if err != nil {
			return err
		}
		about = r.deviceTarget(pin)
	} else if pin := r.placement.Device; pin != nil && req.Capability == client.CanUseConnectors {
		about = r.deviceTarget(*pin) // which has connectors if it is confined to the gate
	}
	_, err := r.askLive(ctx, p, func(q *question) {
		q.about = about
		q.capability = req.Capability
	})
	return err
}

// askLive asks a live session's usual question, as adjust leaves it, and returns once the decision is in the audit log.
// It wakes a paused session, whose placement may then be another.
func (r Ref) askLive(ctx context.Context, p guard.Principal, adjust func(*question)) (policies.Placement, error) {
	b := r.service.audit.Begin()
	defer b.Close(ctx)
	ses, err := r.service.awake(ctx, b, waker{principal: p}, r.ID)
	if err != nil {
		return policies.Placement{}, err
	}
	ses.execSide.Locate()
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if err := ses.checkLive(); err != nil {
		return policies.Placement{}, err
	}
	q := ses.question(p.String())
	adjust(&q)
	decision, err := ses.ask(ctx, b, q)
	if err != nil {
		return decision, err
	}
	return decision, b.Commit(ctx, nil)
}

// DevicesOf lists the devices in a session's scope, with their details if the session may read those.
func (s *Service) DevicesOf(ctx context.Context, p guard.Principal, id string) (*client.DeviceList, error) {
	ref, err := s.CheckCapability(ctx, p, id, client.CapabilityRequest{Capability: client.CanListDevices})
	if err != nil {
		return nil, err
	}
	list, err := s.catalog.DevicesIn(ctx, ref.Scope)
	refusal := ref.checkCapability(ctx, p, client.CapabilityRequest{
		Capability: client.CanReadDevices,
	})
	if refusal != nil {
		for i := range list.Devices {
			list.Devices[i].System = nil
			list.Devices[i].Key = ""
		}
	}
	return list, err
}
