package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// CodeError is the code of the denial that is returned when the policy could not decide.
const CodeError = "policy_error"

// Decision is a policy's verdict. If Allow is false, Deny has at least one entry.
type Decision struct {
	Allow bool     `json:"allow"`
	Deny  []Denial `json:"deny,omitempty"`
	// Warn holds what is to be recorded and alerted about. It has no bearing on Allow.
	Warn []Denial `json:"warn,omitempty"`
}

// Warnings words a decision's warnings for the end of a summary, or returns "".
func (d Decision) Warnings() string {
	const maxShown = 5
	var text strings.Builder
	for _, warning := range d.Warn[:min(len(d.Warn), maxShown)] {
		fmt.Fprintf(&text, "; warning: %.300s [%.64s]", warning.Message, warning.Code)
	}
	return text.String()
}

// Denial is one reason for a refusal.
type Denial struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// Liftable says that a person's grant can override the denial. It applies only to commands, files and connectors.
	Liftable bool `json:"liftable,omitempty"`
}

// UnmarshalJSON accepts any JSON value, so that `deny contains "text"` is a denial with that message.
func (d *Denial) UnmarshalJSON(data []byte) error {
	type fields Denial
	if json.Unmarshal(data, (*fields)(d)) != nil && json.Unmarshal(data, &d.Message) != nil {
		d.Message = string(data)
	}
	if d.Code == "" {
		d.Code = "denied"
	}
	if d.Message == "" {
		d.Message = "policy refused this"
	}
	return nil
}

// Placement is the decision of remit.placement.
type Placement struct {
	Decision
	RunMode string `json:"runMode,omitempty"`
	Egress  Egress `json:"egress,omitzero"`
	// Wait holds the reasons why a turn must wait before it works on its device.
	Wait     []Denial   `json:"wait,omitempty"`
	Withheld []Withheld `json:"withheld,omitempty"`
}

// Evaluation says how a decision was reached, so that it can be recorded and repeated.
type Evaluation struct {
	Package  string          `json:"package"`
	Revision string          `json:"revision"`
	Input    json.RawMessage `json:"input"`
	Cached   bool            `json:"cached,omitempty"`
	// Overruled says that the broker refuses the request, whatever the policy says.
	Overruled bool `json:"overruled,omitempty"`
}

// settle turns d into a denial, unless the policy has clearly allowed the request.
func (d *Decision) settle(err error) {
	switch {
	case err != nil:
		d.Deny = []Denial{{Code: CodeError, Message: "policy could not decide: " + err.Error()}}
	case !d.Allow && len(d.Deny) == 0:
		d.Deny = []Denial{{Code: "denied", Message: "policy did not allow this"}}
	}
	d.Allow = len(d.Deny) == 0
}

// check enforces what must hold whatever a policy says: no session moves between a device and a sandbox.
func (p *Placement) check(input PlacementInput) error {
	if !p.Allow || input.Phase != PhaseOpen {
		return nil
	}
	modes := []string{"sandbox", "paired"}
	levels := []string{"none", "allowlist", "public"}
	if input.Profile.RunMode == "device" || input.Configured.RunMode == "device" {
		modes = []string{input.Configured.RunMode}
	}
	if input.Configured.Egress.Level == "unrestricted" { // a device's own network cannot be narrowed
		levels = []string{"unrestricted"}
	}
	var errs []error
	if !slices.Contains(modes, p.RunMode) {
		errs = append(errs, fmt.Errorf("%q is not a run mode that this session can have", p.RunMode))
	}
	if !slices.Contains(levels, p.Egress.Level) {
		errs = append(errs, fmt.Errorf("%q is not an egress level that this session can have", p.Egress.Level))
	}
	return errors.Join(errs...)
}
