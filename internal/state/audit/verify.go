package audit

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
)

const maxFaults = 20

// Verifier checks the lines of an export, one at a time.
type Verifier struct {
	expect []string
	chains map[[2]string]*client.AuditChain
	order  []*client.AuditChain
	faults []string
	// erased holds the time of each org's latest record without a payload, and accounted up to when an erasure is on record.
	erased, accounted map[string]time.Time
}

// NewVerifier returns a verifier. For each hash in expect, some record must have it: a
// head kept elsewhere is the only way to notice that a chain's whole end was cut off.
func NewVerifier(expect []string) *Verifier {
	return &Verifier{
		expect:    slices.Clone(expect),
		chains:    map[[2]string]*client.AuditChain{},
		erased:    map[string]time.Time{},
		accounted: map[string]time.Time{},
	}
}

func (v *Verifier) fault(format string, args ...any) {
	if len(v.faults) < maxFaults {
		v.faults = append(v.faults, fmt.Sprintf(format, args...))
	}
}

func (v *Verifier) chain(org, writer string) *client.AuditChain {
	key := [2]string{org, writer}
	if v.chains[key] == nil {
		v.chains[key] = &client.AuditChain{Org: org, Writer: writer}
		v.order = append(v.order, v.chains[key])
	}
	return v.chains[key]
}

// Add checks one line.
func (v *Verifier) Add(line client.AuditLine) {
	if line.Record != nil {
		v.addRecord(*line.Record)
	}
	if line.Checkpoint != nil {
		v.addCheckpoint(*line.Checkpoint)
	}
	if line.Start != nil {
		v.addStart(*line.Start)
	}
}

func (v *Verifier) addStart(start client.AuditStart) {
	chain := v.chain(start.Org, start.Writer)
	if chain.Records > 0 {
		v.fault("org %q: the chain starts again after record %d", start.Org, chain.Records)
		return
	}
	chain.Skipped, chain.Records, chain.Head = start.Seq, start.Seq, start.Hash
	v.expect = slices.DeleteFunc(v.expect, func(hash string) bool { return hash == start.Hash })
}

func (v *Verifier) addRecord(r client.AuditRecord) {
	chain := v.chain(r.Org, r.Writer)
	switch {
	case r.Seq != chain.Records+1:
		v.fault("org %q: record %d follows record %d", r.Org, r.Seq, chain.Records)
	case r.Prev != chain.Head:
		v.fault("org %q: record %d (%s) does not follow from the record before it", r.Org, r.Seq, r.ID)
	case r.Hash != hash(r) || !r.Erased() && r.Digest != digest(r.Payload):
		v.fault("org %q: record %d (%s) was changed", r.Org, r.Seq, r.ID)
	case r.Erased():
		chain.Erased++
		if r.Time.After(v.erased[r.Org]) {
			v.erased[r.Org] = r.Time
		}
	case r.Kind == erasure:
		var payload struct{ Details erasureDetails }
		if json.Unmarshal(r.Payload, &payload) == nil && payload.Details.Before.After(v.accounted[r.Org]) {
			v.accounted[r.Org] = payload.Details.Before
		}
	}
	chain.Records = r.Seq
	chain.Head = r.Hash
	v.expect = slices.DeleteFunc(v.expect, func(hash string) bool { return hash == r.Hash })
}

func (v *Verifier) addCheckpoint(c client.AuditCheckpoint) {
	chain := v.chain(c.Org, c.Writer)
	key, _ := hex.DecodeString(c.Writer)
	signature, _ := hex.DecodeString(c.Signature)
	switch {
	case len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, signed(c), signature):
		v.fault("org %q: the checkpoint at record %d has a false signature", c.Org, c.Seq)
	case c.Seq != chain.Records:
		v.fault("org %q: record %d was signed, and is missing", c.Org, c.Seq)
	case c.Hash != chain.Head:
		v.fault("org %q: the chain up to record %d is not the one that was signed", c.Org, c.Seq)
	default:
		chain.Signed = c.Seq
	}
}

// Report returns what was found.
func (v *Verifier) Report() *client.AuditReport {
	report := &client.AuditReport{Chains: []client.AuditChain{}, Faults: v.faults}
	for _, chain := range v.order {
		report.Chains = append(report.Chains, *chain)
	}
	for _, org := range slices.Sorted(maps.Keys(v.erased)) {
		if !v.erased[org].Before(v.accounted[org]) {
			report.Faults = append(report.Faults,
				fmt.Sprintf("org %q: the payload of a record from %s is missing, and was not erased by retention", org,
					v.erased[org].Format(time.RFC3339)))
		}
	}
	for _, hash := range v.expect {
		report.Faults = append(report.Faults, "no record has the expected hash "+hash)
	}
	report.OK = len(report.Faults) == 0
	return report
}

// VerifyExport checks an export. See [NewVerifier] for expect.
func VerifyExport(r io.Reader, expect []string) (*client.AuditReport, error) {
	v := NewVerifier(expect)
	err := ReadExport(r, func(n int, text []byte, line client.AuditLine) error {
		// Another parser may read a repeated or unknown key otherwise than this one does.
		if again, err := json.Marshal(line); err != nil || !bytes.Equal(again, text) {
			v.fault("line %d is not as it was exported", n)
		}
		v.Add(line)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(v.order) == 0 {
		v.fault("the export holds no records")
	}
	// An export signs each chain as far as it goes, so anything past a signature was cut or added.
	for _, chain := range v.order {
		if chain.Signed != chain.Records && len(v.faults) == 0 {
			v.fault("org %q: the records after %d are not signed", chain.Org, chain.Signed)
		}
	}
	return v.Report(), nil
}
