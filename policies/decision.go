package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// CodeError is the code of the denial that stands in for a policy that could not decide.
const CodeError = "policy_error"

// Decision is a policy's verdict. If Allow is false, Deny has at least one entry.
type Decision struct {
	Allow bool     `json:"allow"`
	Deny  []Denial `json:"deny,omitempty"`
}

// Denial is one reason for a refusal.
type Denial struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

// UnmarshalJSON takes any value, so that `deny contains "text"` is a denial with that message.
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
}

// Evaluation says how a decision was reached, so that it can be recorded and repeated.
type Evaluation struct {
	Package  string          `json:"package"`
	Revision string          `json:"revision"`
	Input    json.RawMessage `json:"input"`
	Cached   bool            `json:"cached,omitempty"`
}

// settle makes d a refusal unless it is a clear yes.
func (d *Decision) settle(err error) {
	switch {
	case err != nil:
		d.Deny = []Denial{{Code: CodeError, Message: "policy could not decide: " + err.Error()}}
	case !d.Allow && len(d.Deny) == 0:
		d.Deny = []Denial{{Code: "denied", Message: "policy did not allow this"}}
	}
	d.Allow = len(d.Deny) == 0
}

func (p *Placement) check() error {
	if !p.Allow {
		return nil
	}
	var errs []error
	if !slices.Contains([]string{"sandbox", "paired"}, p.RunMode) {
		errs = append(errs, fmt.Errorf("%q is not a run mode", p.RunMode))
	}
	if !slices.Contains([]string{"none", "allowlist", "public"}, p.Egress.Level) {
		errs = append(errs, fmt.Errorf("%q is not an egress level", p.Egress.Level))
	}
	return errors.Join(errs...)
}
