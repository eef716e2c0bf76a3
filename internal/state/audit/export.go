package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/duration"
	"github.com/remit-exec/remit/internal/lib/textfile"
)

const maxLine = 16 << 20

// ReadExport passes on each line of an export, with its number and its text.
func ReadExport(r io.Reader, each func(number int, text []byte, line client.AuditLine) error) error {
	lines := textfile.NewScanner(r, maxLine)
	for n := 1; lines.Scan(); n++ {
		text := bytes.TrimSpace(lines.Bytes())
		if len(text) == 0 {
			continue
		}
		var line client.AuditLine
		if err := json.Unmarshal(text, &line); err != nil || line == (client.AuditLine{}) {
			return fmt.Errorf("line %d is neither a record nor a checkpoint; give the file as `remit audit export` wrote it", n)
		}
		if err := each(n, text, line); err != nil {
			return err
		}
	}
	return lines.Err()
}

// Matches reports whether a query selects a record by its scope, session, kind, verdict, time and subject.
func Matches(r client.AuditRecord, q client.AuditQuery) bool {
	return scope.Scope(q.Scope).Contains(scope.Scope(r.Scope)) && (q.SessionID == "" || q.SessionID == r.SessionID) &&
		(q.Kind == "" || strings.HasPrefix(r.Kind+".", q.Kind+".")) && (q.Verdict == "" || q.Verdict == r.Verdict) &&
		!r.Time.Before(q.Since) && (q.Until.IsZero() || r.Time.Before(q.Until)) && matchesSubject(r, q)
}

// matchesSubject reports whether a record has a query's conversation, actor and text.
func matchesSubject(r client.AuditRecord, q client.AuditQuery) bool {
	if !hasSubject(q) {
		return true
	}
	var payload struct {
		client.AuditSubject
		Details struct{ Command, Intent string } // of which a summary has only the start
	}
	_ = json.Unmarshal(r.Payload, &payload) // an erased one matches nothing
	text := strings.Join([]string{payload.Summary, payload.Details.Command, payload.Details.Intent}, "\n")
	return (q.Conversation == "" || q.Conversation == payload.Conversation) && (q.Actor == "" || q.Actor == payload.Actor) &&
		strings.Contains(strings.ToLower(text), strings.ToLower(q.Search))
}

func hasSubject(q client.AuditQuery) bool {
	return q.Conversation != "" || q.Actor != "" || q.Search != ""
}

// IsDay reports whether a text for [ParseTime] names a whole day.
func IsDay(text string) bool {
	_, err := time.Parse(time.DateOnly, strings.TrimSpace(text))
	return err == nil
}

// ParseTime reads a time as a person gives one: a date or a time, which is in loc unless it says
// otherwise, or how long ago it was.
func ParseTime(text string, loc *time.Location) (time.Time, error) {
	text = strings.TrimSpace(text)
	if ago, err := duration.Parse(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), loc); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not like 90m, 7d, 2026-12-24 or 2026-12-24T18:00:00Z", text)
}
