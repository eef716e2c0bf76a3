package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Verdict is the outcome of a decision.
type Verdict string

// The verdicts.
const (
	VerdictAllow Verdict = "allow"
	VerdictDeny  Verdict = "deny"
	// VerdictAsk leaves the decision to a person.
	VerdictAsk Verdict = "ask"
)

// AuditRecord is one record of an audit chain. There is a chain for each org and writer.
type AuditRecord struct {
	ID        string          `json:"id" doc:"For a decision, its decision id."`
	Org       string          `json:"org" doc:"Empty for what concerns the whole broker."`
	Writer    string          `json:"writer"`
	Seq       int64           `json:"seq"`
	Time      time.Time       `json:"time"`
	Kind      string          `json:"kind"`
	Principal string          `json:"principal"`
	Scope     string          `json:"scope,omitempty"`
	SessionID string          `json:"sessionId,omitempty"`
	Verdict   Verdict         `json:"verdict,omitempty"`
	Payload   json.RawMessage `json:"payload" doc:"An object with a one-line summary and the details, or null once it has been erased."`
	Digest    string          `json:"digest" doc:"SHA-256 of the payload."`
	Prev      string          `json:"prev"`
	Hash      string          `json:"hash"`
}

// Erased reports whether the broker has erased the record's payload, because it was older than the audit retention.
func (r AuditRecord) Erased() bool { return string(r.Payload) == "null" }

// AuditSubject is the part of a record's payload that every kind of record has.
type AuditSubject struct {
	// Conversation and Actor are those of the record's session and of its latest turn, if it has them.
	Conversation string `json:"conversation,omitempty"`
	Actor        string `json:"actor,omitempty"`
	Summary      string `json:"summary"`
}

// Subject says what the record is about. It is zero if the payload has been erased or damaged.
func (r AuditRecord) Subject() (subject AuditSubject) {
	_ = json.Unmarshal(r.Payload, &subject)
	return subject
}

// AuditStart says where a chain stood before the first of its records in an export that begins at a time.
type AuditStart struct {
	Org    string `json:"org"`
	Writer string `json:"writer"`
	Seq    int64  `json:"seq"`
	Hash   string `json:"hash"`
}

// AuditCheckpoint is a writer's signature over a chain up to one record.
type AuditCheckpoint struct {
	Org       string `json:"org"`
	Writer    string `json:"writer"`
	Seq       int64  `json:"seq"`
	Hash      string `json:"hash"`
	Signature string `json:"signature"`
}

// AuditLine is one line of an export. Exactly one field is set.
type AuditLine struct {
	Record     *AuditRecord     `json:"record,omitempty"`
	Checkpoint *AuditCheckpoint `json:"checkpoint,omitempty"`
	Start      *AuditStart      `json:"start,omitempty"`
}

// AuditQuery selects audit records. They are listed newest first. An empty field matches every record.
type AuditQuery struct {
	ID        string
	Scope     string
	SessionID string
	// Kind is a kind such as exec.started, or its first part, such as exec.
	Kind    string
	Verdict Verdict
	// Device selects the records that name this device, and all records of the sessions that have used it.
	Device string
	// Conversation and Actor select the records that name just these.
	Conversation, Actor string
	// Search selects the records whose summary or command holds this text, in any letter case.
	Search string
	// Since and Until select the records from Since up to, but not including, Until.
	Since, Until time.Time
	// Notable leaves out the access decisions that allowed a call. Every call to the API makes such a decision.
	Notable bool
	Limit   int
	// Cursor is the Next of the previous page.
	Cursor string
}

// AuditPage is one page of audit records.
type AuditPage struct {
	Records []AuditRecord `json:"records"`
	Next    string        `json:"next,omitempty" doc:"The cursor of the next page."`
}

// AuditCounts holds the number of decisions in each of several intervals of equal length.
type AuditCounts struct {
	Intervals []AuditInterval `json:"intervals"`
}

// AuditInterval holds the number of decisions with each verdict in one interval.
type AuditInterval struct {
	Start   time.Time `json:"start"`
	Allowed int64     `json:"allowed"`
	Asked   int64     `json:"asked"`
	Denied  int64     `json:"denied"`
}

// AuditChain is what verification found in one chain.
type AuditChain struct {
	Org     string `json:"org"`
	Writer  string `json:"writer" doc:"The public key that signs the chain's checkpoints."`
	Records int64  `json:"records"`
	Signed  int64  `json:"signed" doc:"The last record that a checkpoint covers."`
	Erased  int64  `json:"erased,omitempty" doc:"How many records have lost their payload to retention."`
	Skipped int64  `json:"skipped,omitempty" doc:"How many records at its start an export has left out."`
	Head    string `json:"head"`
}

// AuditReport is the outcome of verifying an audit log.
type AuditReport struct {
	OK     bool         `json:"ok"`
	Chains []AuditChain `json:"chains"`
	Faults []string     `json:"faults,omitempty"`
}

func (q AuditQuery) values() url.Values {
	query := url.Values{
		"id": {q.ID}, "scope": {q.Scope}, "session": {q.SessionID}, "kind": {q.Kind},
		"verdict": {string(q.Verdict)}, "device": {q.Device}, "notable": {flag(q.Notable)},
		"conversation": {q.Conversation}, "actor": {q.Actor}, "search": {q.Search},
	}
	for name, at := range map[string]time.Time{"since": q.Since, "until": q.Until} {
		if !at.IsZero() {
			query.Set(name, at.Format(time.RFC3339Nano))
		}
	}
	return query
}

// Audit returns one page of audit records.
func (c *Client) Audit(ctx context.Context, q AuditQuery) (*AuditPage, error) {
	query := q.values()
	query.Set("cursor", q.Cursor)
	if q.Limit != 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	return call[AuditPage](ctx, c, request{method: http.MethodGet, path: "/v1/audit", query: query})
}

// FollowAudit calls each with every new record that matches the query, in order, until ctx ends or each fails. It begins
// after the record whose id is after, or else with the next one that is written.
func (c *Client) FollowAudit(ctx context.Context, q AuditQuery, after string, each func(AuditRecord) error) error {
	query := q.values()
	query.Set("after", after)
	return follow(ctx, c, request{method: http.MethodGet, path: "/v1/audit/follow", query: query}, each)
}

// CountAudit divides the query's time range into equal intervals, and counts the matching decisions in each. If the
// query has no times, the range is the last day.
func (c *Client) CountAudit(ctx context.Context, q AuditQuery, intervals int) (*AuditCounts, error) {
	query := q.values()
	query.Set("intervals", strconv.Itoa(intervals))
	return call[AuditCounts](ctx, c, request{method: http.MethodGet, path: "/v1/audit/counts", query: query})
}

// ExportAudit streams an org's audit chains as JSON Lines of [AuditLine]. If org is empty, it streams every chain that
// the caller may see. The caller closes the stream.
func (c *Client) ExportAudit(ctx context.Context, org string) (io.ReadCloser, error) {
	return c.ExportAuditSince(ctx, org, time.Time{})
}

// ExportAuditSince is [Client.ExportAudit] for the records from a time on. Each chain that it cuts begins with an
// [AuditStart], so that the export can still be verified.
func (c *Client) ExportAuditSince(ctx context.Context, org string, since time.Time) (io.ReadCloser, error) {
	query := url.Values{"org": {org}}
	if !since.IsZero() {
		query.Set("since", since.Format(time.RFC3339Nano))
	}
	resp, err := c.do(ctx, request{method: http.MethodGet, path: "/v1/audit/export", query: query})
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// VerifyAudit asks the broker to verify an org's audit chains. If org is empty, the broker verifies every chain that
// the caller may see. Each hash in expect is a head from an earlier report, which must still be in a chain.
func (c *Client) VerifyAudit(ctx context.Context, org string, expect ...string) (*AuditReport, error) {
	return call[AuditReport](ctx, c, request{
		method: http.MethodGet,
		path:   "/v1/audit/verify",
		query:  url.Values{"org": {org}, "expect": {strings.Join(expect, ",")}},
	})
}
