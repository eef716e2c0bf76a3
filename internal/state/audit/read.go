package audit

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
)

const walkPage = 500

// maxCounted bounds a count that has to read each record.
const maxCounted = 50_000

// List returns one page of the records within a scope that match q.
func (l *Log) List(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.AuditPage, error) {
	before, err := strconv.ParseInt(q.Cursor, 10, 64)
	if q.Cursor != "" && err != nil {
		return nil, fault.Invalid("%q is not a cursor", q.Cursor)
	}
	// The store lets through some records that do not match, so a page can take several rounds, or come out short.
	const maxRounds = 20
	page := &client.AuditPage{Records: []client.AuditRecord{}}
	limit := q.Limit
	for range maxRounds {
		found, err := l.records.AuditRecords(ctx, in, q, before)
		if err != nil {
			return nil, err
		}
		for _, row := range found.Rows {
			before = row.Position
			if matchesSubject(row.AuditRecord, q) {
				page.Records = append(page.Records, row.AuditRecord)
			}
			if len(page.Records) == limit {
				page.Next = strconv.FormatInt(before, 10)
				return page, nil
			}
		}
		if !found.More {
			return page, nil
		}
		if len(page.Records) > 0 && len(found.Rows) < q.Limit { // it is full by its bytes
			break
		}
		q.Limit = walkPage
	}
	page.Next = strconv.FormatInt(before, 10)
	return page, nil
}

// Count counts the decisions within a scope that match q, in equal intervals. It takes the last day unless q says otherwise.
func (l *Log) Count(
	ctx context.Context, in scope.Scope, q client.AuditQuery, intervals int,
) (*client.AuditCounts, error) {
	q.Until = cmp.Or(q.Until, store.Now().Add(time.Microsecond))
	q.Since = cmp.Or(q.Since, q.Until.Add(-24*time.Hour))
	if !q.Since.Before(q.Until) {
		return nil, fault.Invalid("since is not before until")
	}
	width := (q.Until.Sub(q.Since) / time.Duration(intervals)).Truncate(time.Microsecond) + time.Microsecond
	counts := &client.AuditCounts{Intervals: make([]client.AuditInterval, intervals)}
	for i := range counts.Intervals {
		counts.Intervals[i].Start = q.Since.Add(time.Duration(i) * width).UTC()
	}
	count := l.records.AuditCounts
	if hasSubject(q) {
		count = l.countBySubject
	}
	rows, err := count(ctx, in, q, width)
	for _, row := range rows {
		switch at := &counts.Intervals[min(row.Interval, intervals-1)]; row.Verdict {
		case client.VerdictAllow:
			at.Allowed += row.Count
		case client.VerdictAsk:
			at.Asked += row.Count
		default:
			at.Denied += row.Count
		}
	}
	return counts, err
}

// countBySubject counts by reading, since the store cannot tell which records have a subject.
func (l *Log) countBySubject(ctx context.Context, in scope.Scope, q client.AuditQuery, width time.Duration) ([]store.AuditCount, error) {
	counts := map[store.AuditCount]int64{}
	q.Limit, q.Cursor = walkPage, ""
	for read, more := 0, true; more; more = q.Cursor != "" {
		if read >= maxCounted {
			problem := fault.New(client.CodeTooLarge, "too many records have that text, conversation or actor to count them")
			return nil, fault.WithHint(problem, "Ask for a shorter time, or for one verdict.")
		}
		page, err := l.List(ctx, in, q)
		if err != nil {
			return nil, err
		}
		for _, r := range page.Records {
			if r.Verdict != "" {
				counts[store.AuditCount{Interval: int(r.Time.Sub(q.Since) / width), Verdict: r.Verdict}]++
			}
		}
		read += max(len(page.Records), 1)
		q.Cursor = page.Next
	}
	var rows []store.AuditCount
	for row, count := range counts {
		row.Count = count
		rows = append(rows, row)
	}
	return rows, nil
}

// Earliest returns a time before which no record within a scope matches q. It is zero if none does at all.
func (l *Log) Earliest(ctx context.Context, in scope.Scope, q client.AuditQuery) (time.Time, error) {
	return l.records.EarliestAuditTime(ctx, in, q)
}

// Export signs the chains of an org, or of all, and passes them to each in order, from a time on.
func (l *Log) Export(ctx context.Context, org string, since time.Time, each func(client.AuditLine) error) error {
	// Signing the very heads that are exported leaves no record of the export unsigned.
	l.erasing.RLock() // or a record could lose its payload by an erasure that is not in the export
	defer l.erasing.RUnlock()
	erased, _ := l.records.AuditCursor(ctx, erasedCursor)
	chains, err := l.records.AuditChains(ctx, org)
	if err == nil {
		err = l.sign(ctx, slices.DeleteFunc(slices.Clone(chains), func(c store.AuditHead) bool {
			return l.keys[c.Writer] == nil || c.Hash == ""
		}))
	}
	for i := 0; i < len(chains) && err == nil; i++ {
		err = l.walk(ctx, chains[i], since, each)
	}
	if now, _ := l.records.AuditCursor(ctx, erasedCursor); err == nil && now != erased {
		return fault.New(client.CodeUnavailable, "another replica erased old payloads during the export")
	}
	return err
}

// startOf finds by bisection where a chain stood at a time. If it has had no record since, Seq is the chain's.
func (l *Log) startOf(ctx context.Context, chain store.AuditHead, since time.Time) (start client.AuditStart, _ error) {
	start = client.AuditStart{Org: chain.Org, Writer: chain.Writer}
	for high := chain.Seq; start.Seq < high && !since.IsZero(); {
		middle := (start.Seq + high) / 2
		next, err := l.records.AuditChain(ctx, chain, middle, 1)
		switch {
		case err != nil:
			return start, err
		case len(next.Rows) > 0 && next.Last().Time.Before(since):
			start.Seq, start.Hash = next.Last().Seq, next.Last().Hash
		default:
			high = middle
		}
	}
	return start, nil
}

// walk yields a chain's records, each followed by its checkpoint if it has one.
func (l *Log) walk(ctx context.Context, chain store.AuditHead, since time.Time, each func(client.AuditLine) error) error {
	start, err := l.startOf(ctx, chain, since)
	if err == nil && start.Seq > 0 && start.Seq < chain.Seq {
		err = each(client.AuditLine{Start: &start})
	}
	if err != nil {
		return err
	}
	for after := start.Seq; after < chain.Seq && ctx.Err() == nil; {
		page, err := l.records.AuditChain(ctx, chain, after, walkPage)
		if err != nil {
			return err
		}
		upTo := chain.Seq
		if page.More {
			upTo = page.Last().Seq
		}
		records := page.Rows
		checkpoints, err := l.records.AuditCheckpoints(ctx, chain, after, upTo)
		for err == nil && len(records)+len(checkpoints) > 0 {
			if len(checkpoints) == 0 || (len(records) > 0 && records[0].Seq <= checkpoints[0].Seq) {
				err = each(client.AuditLine{Record: &records[0].AuditRecord})
				records = records[1:]
			} else {
				err = each(client.AuditLine{Checkpoint: &checkpoints[0].AuditCheckpoint})
				checkpoints = checkpoints[1:]
			}
		}
		if err != nil {
			return err
		}
		after = upTo
	}
	return ctx.Err()
}

// Damage describes each damaged table of the database that holds the log.
func (l *Log) Damage(ctx context.Context) ([]string, error) { return l.records.Damage(ctx) }

// Verify checks the chains of an org, or of all. See [NewVerifier] for expect.
func (l *Log) Verify(ctx context.Context, org string, expect []string) (*client.AuditReport, error) {
	v := NewVerifier(expect)
	if err := l.Export(ctx, org, time.Time{}, func(line client.AuditLine) error { v.Add(line); return nil }); err != nil {
		return nil, err
	}
	if err := l.checkAnchors(ctx, org, v); err != nil {
		return nil, err
	}
	return v.Report(), nil
}
