package decisionlog

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/open-policy-agent/opa/v1/bundle"
	"github.com/open-policy-agent/opa/v1/logging"
	"github.com/open-policy-agent/opa/v1/plugins"
	"github.com/open-policy-agent/opa/v1/plugins/logs"
	"github.com/open-policy-agent/opa/v1/server"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/policies"
)

const name = "remit"

// masker applies one revision's system.log.mask and system.log.drop. It is the plugin that OPA's hands each event to.
type masker struct {
	revision string
	manager  *plugins.Manager
	plugin   *logs.Plugin
	made     []json.RawMessage
	failure  *lastError
}

// lastError keeps what OPA's plugin logs, which is all that it does when a rule fails.
type lastError struct {
	logging.Logger
	err error
}

func (l *lastError) Error(format string, args ...any) { l.err = fmt.Errorf(format, args...) }

func (l *lastError) WithFields(map[string]any) logging.Logger { return l }

func newMasker(ctx context.Context, p *policies.Policy) (*masker, error) {
	archive, err := p.Archive()
	if err != nil {
		return nil, err
	}
	rules, err := bundle.NewReader(bytes.NewReader(archive)).Read()
	if err != nil {
		return nil, err
	}
	config, err := logs.ParseConfig([]byte(`{"plugin": "`+name+`"}`), nil, []string{name})
	if err != nil {
		return nil, err
	}
	m := &masker{revision: p.Revision(), failure: &lastError{Logger: logging.NewNoOpLogger()}}
	m.manager, err = plugins.New([]byte(`{"labels": {"app": "remit"}}`), name, inmem.New(),
		plugins.InitBundles(map[string]*bundle.Bundle{name: &rules}), plugins.Logger(m.failure))
	if err != nil {
		return nil, err
	}
	m.manager.Register(name, m)
	if err := m.manager.Init(ctx); err != nil {
		m.manager.Stop(ctx)
		return nil, err
	}
	m.plugin = logs.New(config, m.manager)
	return m, nil
}

// events masks decisions. One for which a rule fails keeps neither its input nor its result, and fault says why.
func (m *masker) events(ctx context.Context, decisions []client.AuditRecord) (_ []json.RawMessage, fault, _ error) {
	m.made = nil
	for _, record := range decisions {
		var payload struct {
			Details struct {
				Package, Revision string
				Input, Result     any
			}
		}
		was := &payload.Details
		if util.UnmarshalJSON(record.Payload, &payload) != nil || was.Package == "" {
			continue // no policy made it
		}
		info := &server.Info{
			DecisionID: record.ID,
			Timestamp:  record.Time,
			RemoteAddr: record.Principal,
			Bundles:    map[string]server.BundleInfo{name: {Revision: was.Revision}},
			Path:       strings.ReplaceAll(was.Package, ".", "/") + "/decision",
			Input:      &was.Input,
			Results:    &was.Result,
			Custom: map[string]any{
				"scope":      record.Scope,
				"session_id": record.SessionID,
				"verdict":    string(record.Verdict),
			},
		}
		before := len(m.made)
		m.failure.err = nil
		err := m.plugin.Log(ctx, info)
		if err == nil && m.failure.err != nil {
			fault = m.failure.err
			m.made = m.made[:before]
			err = m.Log(ctx, logs.EventV1{
				DecisionID: record.ID,
				Timestamp:  record.Time,
				Path:       info.Path,
				Erased:     []string{"/input", "/result"},
			})
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return m.made, fault, ctx.Err() // if that has cut a mask short, its event is to be made again
}

// Log implements [logs.Logger].
func (m *masker) Log(_ context.Context, event logs.EventV1) error {
	text, err := json.Marshal(event)
	m.made = append(m.made, text)
	return err
}

func (*masker) Start(context.Context) error      { return nil }
func (*masker) Stop(context.Context)             {}
func (*masker) Reconfigure(context.Context, any) {}

// Check tries a policy's system.log rules on a blank decision of each package.
func Check(ctx context.Context, p *policies.Policy) error {
	m, err := newMasker(ctx, p)
	if err != nil {
		return err
	}
	defer m.manager.Stop(ctx)
	var samples []client.AuditRecord
	for pkg := range strings.FieldsSeq("access placement egress connector command file sql") {
		input, err := policies.CompleteInput("remit."+pkg, []byte("{}"))
		if err != nil {
			return err
		}
		samples = append(samples, client.AuditRecord{
			Payload: fmt.Appendf(nil, `{"details": {"package": "remit.%s", "input": %s, "result": {"allow": false}}}`, pkg,
				input),
		})
	}
	_, fault, err := m.events(ctx, samples)
	if fault != nil {
		return fmt.Errorf("system.log: %w", fault)
	}
	return err
}
