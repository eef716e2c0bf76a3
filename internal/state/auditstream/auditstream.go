// Package auditstream copies the whole audit log to a file or a collector. The log is its buffer, so each record arrives at
// least once, and in order.
package auditstream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/decisionlog"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

// Sink takes records. After an error it gets them again.
type Sink func(context.Context, []client.AuditRecord) error

// maxBody is about the most that one request holds. Collectors refuse more than a few MiB.
const maxBody = 1 << 20

// linesOf returns records as an export has them.
func linesOf(records []client.AuditRecord) (lines []json.RawMessage) {
	for i := range records {
		line, _ := json.Marshal(client.AuditLine{Record: &records[i]})
		lines = append(lines, line)
	}
	return lines
}

// File appends a line for each record.
func File(path string) Sink {
	write := decisionlog.File(path)
	return func(ctx context.Context, records []client.AuditRecord) error { return write(ctx, linesOf(records)) }
}

// Format is how a collector is sent records.
type Format struct {
	contentType string
	encode      func([]client.AuditRecord) ([]byte, error)
}

// Formats holds them by their names.
var Formats = map[string]Format{
	"jsonl": {"application/x-ndjson", encodeLines},
	"otlp":  {"application/x-protobuf", encodeOTLP},
}

// Collector posts records.
func Collector(clients *outbound.Clients, to outbound.Address, token outbound.Key, format Format) Sink {
	return func(ctx context.Context, records []client.AuditRecord) error {
		secret, err := token.Read()
		if err != nil {
			return err
		}
		header := http.Header{"Content-Type": {format.contentType}}
		if secret != "" {
			header.Set("Authorization", "Bearer "+secret)
		}
		for limit := maxBody; len(records) > 0; {
			count := 0
			for size := 0; count < len(records) && size < limit; count++ {
				size += len(records[count].Payload)
			}
			body, err := format.encode(records[:count])
			if err == nil {
				err = clients.Post(ctx, to, header, body, 30*time.Second)
			}
			if errors.Is(err, outbound.StatusError(http.StatusRequestEntityTooLarge)) && count > 1 {
				limit /= 2
				continue
			}
			if err != nil {
				return err
			}
			records = records[count:]
		}
		return nil
	}
}

func encodeLines(records []client.AuditRecord) ([]byte, error) {
	var body bytes.Buffer
	for _, line := range linesOf(records) {
		body.Write(line)
		body.WriteByte('\n')
	}
	return body.Bytes(), nil
}

func text(value string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: strings.ToValidUTF8(value, "\uFFFD")}}
}

// encodeOTLP gives each record's line as the body of a log record. LogsData has the wire form of an export request, whose own
// type would bring in gRPC.
func encodeOTLP(records []client.AuditRecord) ([]byte, error) {
	scoped := &logs.ScopeLogs{Scope: &common.InstrumentationScope{Name: "remit.audit"}}
	for i, line := range linesOf(records) {
		r := records[i]
		subject := r.Subject()
		entry := &logs.LogRecord{
			TimeUnixNano: uint64(r.Time.UnixNano()), EventName: "remit." + r.Kind, Body: text(string(line)),
			SeverityNumber: logs.SeverityNumber_SEVERITY_NUMBER_INFO,
		}
		if r.Verdict == client.VerdictDeny {
			entry.SeverityNumber = logs.SeverityNumber_SEVERITY_NUMBER_WARN
		}
		for _, attribute := range [][2]string{
			{"log.record.uid", r.ID},
			{"remit.kind", r.Kind},
			{"remit.scope", r.Scope},
			{"remit.session_id", r.SessionID},
			{"remit.verdict", string(r.Verdict)},
			{"remit.conversation", subject.Conversation},
			{"remit.actor", subject.Actor},
			{"remit.summary", subject.Summary},
		} {
			if attribute[1] != "" {
				entry.Attributes = append(entry.Attributes, &common.KeyValue{Key: attribute[0], Value: text(attribute[1])})
			}
		}
		scoped.LogRecords = append(scoped.LogRecords, entry)
	}
	return proto.Marshal(&logs.LogsData{ResourceLogs: []*logs.ResourceLogs{{
		Resource:  &resource.Resource{Attributes: []*common.KeyValue{{Key: "service.name", Value: text("remit")}}},
		ScopeLogs: []*logs.ScopeLogs{scoped},
	}}})
}
