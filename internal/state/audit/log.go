// Package audit keeps the log of every decision and every exec.
//
// Records form a chain for each org and writer, so writers never wait for each other. A record's
// hash covers its header, the hash before it, and a digest of its payload rather than the payload
// itself. Now and then the writer signs a chain's head, with a key that is not in the database.
//
// A request gathers its records in a [Batch]. [Batch.Commit] writes them in one transaction with the change that they
// describe. If the request fails, [Batch.Close] still writes its decisions, and drops the records of what did not happen.
package audit

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

// Broker is the principal of what the broker does by itself.
const Broker = "broker"

// Log appends to one writer's chains.
type Log struct {
	records *store.Store
	state   *store.Store
	writer  string
	// keys holds, by writer, its own and those of the other replicas.
	keys       map[string]ed25519.PrivateKey
	anchorFile string
	logger     *slog.Logger
	observe    func(client.AuditRecord)
	// pollOthers yields when it is time to look for other writers' events.
	pollOthers func() <-chan time.Time
	erasing    sync.RWMutex
	// changing is held for reading by each commit that writes to two stores, from its records until its change.
	changing sync.RWMutex
	// threads holds the [Thread] of each session that this broker has in memory, by the session's id.
	threads sync.Map
	// news is closed and replaced when there is an event.
	news atomic.Pointer[chan struct{}]
}

// New returns a log kept in records, about changes to state. If the two are one store, a change and
// its records are one transaction; otherwise the records are written first. anchorFile, outside the
// database, remembers how far each chain was signed.
func New(
	records, state *store.Store, key ed25519.PrivateKey, anchorFile string, logger *slog.Logger, options ...Option,
) *Log {
	l := &Log{
		records:    records,
		state:      state,
		keys:       map[string]ed25519.PrivateKey{},
		anchorFile: anchorFile,
		writer:     writerOf(key),
		logger:     logger,
		observe:    func(client.AuditRecord) {},
		pollOthers: func() <-chan time.Time { return nil },
	}
	l.news.Store(new(make(chan struct{})))
	l.keys[l.writer] = key
	for _, option := range options {
		option(l)
	}
	return l
}

func writerOf(key ed25519.PrivateKey) string { return hex.EncodeToString(key[ed25519.SeedSize:]) }

// Option is an optional setting of a [Log].
type Option func(*Log)

// WithObserver has observe told of each record once that is stored.
func WithObserver(observe func(client.AuditRecord)) Option {
	return func(l *Log) { l.observe = observe }
}

// WithOtherWriters is for a store that several replicas write to. The log then looks for their events too, and signs
// their chains, since they may be dead.
func WithOtherWriters(keys ...ed25519.PrivateKey) Option {
	return func(l *Log) {
		l.pollOthers = func() <-chan time.Time { return time.After(othersWithin) }
		for _, key := range keys {
			l.keys[writerOf(key)] = key
		}
	}
}

// Wrote reports whether a record is in one of the chains that the log appends to.
func (l *Log) Wrote(r client.AuditRecord) bool { return r.Writer == l.writer }

// Thread says whose work a session is doing.
type Thread struct{ Conversation, Actor string }

// SetThread has a session's records name a thread from now on, whichever service writes them. The zero Thread ends that.
func (l *Log) SetThread(sessionID string, thread Thread) {
	if thread == (Thread{}) {
		l.threads.Delete(sessionID)
	} else {
		l.threads.Store(sessionID, thread)
	}
}

func (l *Log) subjectOf(e Entry) client.AuditSubject {
	stored, _ := l.threads.Load(e.SessionID)
	thread, _ := stored.(Thread)
	thread = cmp.Or(e.Thread, thread, Thread{Conversation: e.Conversation})
	return client.AuditSubject{Conversation: thread.Conversation, Actor: thread.Actor, Summary: e.Summary}
}

// Entry is the header of a record.
type Entry struct {
	Kind      string
	Principal string
	Scope     scope.Scope
	SessionID string
	// Thread is set by what begins a turn, and so comes before [Log.SetThread]. Conversation is for a session that may not
	// be in memory.
	Thread       Thread
	Conversation string
	// Device names one that it concerns. A session's other records are found by one that does.
	Device string
	// Verdict is set for a decision.
	Verdict client.Verdict
	// Summary says in one line what happened.
	Summary string
}

// Batch gathers one request's records, so that they cost one commit together with its change.
type Batch struct {
	log       *Log
	decisions []pending
	events    []pending
	err       error
}

type pending struct {
	client.AuditRecord
	device string
}

// Begin starts a batch. The caller must Close it.
func (l *Log) Begin() *Batch { return &Batch{log: l} }

// Add adds a record, and returns its id. A decision is written whatever happens; any other record
// only if the batch's next Commit succeeds.
func Add[T any](b *Batch, e Entry, details T) string {
	payload, err := json.Marshal(struct {
		client.AuditSubject
		Details T `json:"details,omitzero"`
	}{b.log.subjectOf(e), details})
	b.err = errors.Join(b.err, err)
	record := client.AuditRecord{
		Org: e.Scope.Org(), Writer: b.log.writer, Time: store.Now(), Kind: e.Kind, Principal: e.Principal,
		Scope: string(e.Scope), SessionID: e.SessionID, Verdict: e.Verdict, Payload: payload, Digest: digest(payload),
	}
	if e.Verdict != "" {
		record.ID = ids.New(ids.Decision)
		b.decisions = append(b.decisions, pending{record, e.Device})
	} else {
		record.ID = ids.New(ids.Event)
		b.events = append(b.events, pending{record, e.Device})
	}
	return record.ID
}

// Size returns how many bytes of payload the decisions so far have.
func (b *Batch) Size() (size int) {
	for _, record := range b.decisions {
		size += len(record.Payload)
	}
	return size
}

// Note adds a record with no details.
func (b *Batch) Note(e Entry) { Add(b, e, struct{}{}) }

// Commit writes the records so far together with change, which may be nil.
func (b *Batch) Commit(ctx context.Context, change func(store.Tx) error) error {
	records := slices.Concat(b.decisions, b.events)
	b.events = nil
	if b.err != nil {
		return b.err
	}
	together := change != nil && b.log.state == b.log.records
	if change != nil && !together {
		b.log.changing.RLock()
		defer b.log.changing.RUnlock()
	}
	if together || len(records) > 0 {
		defer traced(ctx, records).End()
		err := b.log.records.WriteFor(ctx, orgOf(records), func(tx store.Tx) error {
			if together {
				if err := change(tx); err != nil {
					return err
				}
			}
			return b.log.append(ctx, tx, records)
		})
		if err != nil {
			return err
		}
		b.decisions = nil
		b.log.committed(records)
	}
	if together || change == nil {
		return nil
	}
	return b.log.state.Write(ctx, change)
}

func orgOf(records []pending) string {
	if len(records) == 0 {
		return ""
	}
	return records[0].Org
}

// traced starts the span of a commit, with an event for each record.
func traced(ctx context.Context, records []pending) trace.Span {
	span := telemetry.Span(ctx, "commit")
	for i := 0; span.IsRecording() && i < len(records); i++ {
		r := records[i]
		span.AddEvent(r.Kind, trace.WithTimestamp(r.Time),
			trace.WithAttributes(attribute.String("remit.record_id", r.ID),
				attribute.String("remit.verdict", string(r.Verdict))))
	}
	return span
}

// Close writes the decisions that no Commit did, as those of a refused request.
func (b *Batch) Close(ctx context.Context) {
	b.events = nil
	if err := b.Commit(ctx, nil); err != nil {
		b.log.logger.ErrorContext(ctx, "cannot audit the decisions of a failed request", "error", err)
	}
}

// append reads each head in the transaction, as other processes may share the writer's key.
func (l *Log) append(ctx context.Context, tx store.Tx, records []pending) error {
	heads := map[string]store.AuditHead{}
	for _, r := range records {
		head, known := heads[r.Org]
		if !known {
			var err error
			head, err = tx.AuditHead(ctx, r.Org, l.writer)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		r.Seq = head.Seq + 1
		r.Prev = head.Hash
		r.Hash = hash(r.AuditRecord)
		if err := tx.InsertAuditRecord(ctx, r.AuditRecord, r.device); err != nil {
			return err
		}
		heads[r.Org] = store.AuditHead{Org: r.Org, Writer: r.Writer, Seq: r.Seq, Hash: r.Hash}
	}
	for _, head := range heads {
		if err := tx.PutAuditHead(ctx, head); err != nil {
			return err
		}
	}
	return nil
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// join gives each field its length, so that no two lists of fields look alike.
func join(fields ...string) []byte {
	var out []byte
	for _, field := range fields {
		out = fmt.Appendf(out, "%d:%s,", len(field), field)
	}
	return out
}

func hash(r client.AuditRecord) string {
	return digest(join("remit-audit-1", r.Prev, r.ID, r.Org, r.Writer, strconv.FormatInt(r.Seq, 10),
		r.Time.UTC().Format(time.RFC3339Nano),
		r.Kind, r.Principal, r.Scope, r.SessionID, string(r.Verdict), r.Digest))
}

func signed(c client.AuditCheckpoint) []byte {
	return join("remit-checkpoint-1", c.Org, c.Writer, strconv.FormatInt(c.Seq, 10), c.Hash)
}
