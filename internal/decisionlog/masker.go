package decisionlog

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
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
}

func newMasker(ctx context.Context, p *policies.Policy, logger *slog.Logger) (*masker, error) {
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
	m := &masker{revision: p.Revision()}
	m.manager, err = plugins.New([]byte(`{"labels": {"app": "remit"}}`), name, inmem.New(),
		plugins.InitBundles(map[string]*bundle.Bundle{name: &rules}), plugins.Logger(logging.NewLoggerFromSlogHandler(logger.Handler(), logging.Error)))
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

func (m *masker) events(ctx context.Context, decisions []client.AuditRecord) ([]json.RawMessage, error) {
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
		if err := m.plugin.Log(ctx, &server.Info{
			DecisionID: record.ID, Timestamp: record.Time, RemoteAddr: record.Principal, Bundles: map[string]server.BundleInfo{name: {Revision: was.Revision}},
			Path: strings.ReplaceAll(was.Package, ".", "/") + "/decision", Input: &was.Input, Results: &was.Result,
			Custom: map[string]any{"scope": record.Scope, "session_id": record.SessionID, "verdict": string(record.Verdict)},
		}); err != nil {
			return nil, err
		}
	}
	return m.made, ctx.Err() // if that has cut a mask short, its event was left out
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
