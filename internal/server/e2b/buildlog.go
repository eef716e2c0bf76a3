package e2b

import (
	"strconv"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
)

type buildState string

const (
	waiting  buildState = "waiting"
	building buildState = "building"
	ready    buildState = "ready"
	failed   buildState = "error"
)

const (
	maxLogBytes  = 1 << 20
	maxLineBytes = 2 << 10
	logPageSize  = 100
)

// build is what callers can see of a build.
type build struct {
	mu       sync.Mutex
	status   buildState
	reason   *buildFailure
	log      []logEntry
	logBytes int
}

type logEntry struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
}

type buildFailure struct {
	Message string `json:"message"`
	// Step is "base", a number from 1, or "finalize". The SDK shows the caller's line of code for it.
	Step string `json:"step,omitempty"`
}

type buildReport struct {
	TemplateID string        `json:"templateID"`
	BuildID    string        `json:"buildID"`
	Status     buildState    `json:"status"`
	Reason     *buildFailure `json:"reason,omitempty"`
	Entries    []logEntry    `json:"logEntries"`
	// Logs is an older form of the entries, which the SDKs need and do not show.
	Logs []string `json:"logs"`
}

// say adds a line to the log, which goes to a terminal.
func (b *build) say(line string) {
	const besideText = 64
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.logBytes > maxLogBytes {
		return
	}
	line = plain.Line(plain.Cut(line, maxLineBytes))
	b.logBytes += len(line) + besideText
	if b.logBytes > maxLogBytes {
		line = "The log is full. The rest is in the output of the build's commands."
	}
	b.log = append(b.log, logEntry{time.Now().UTC(), "info", line})
}

// finish ends the build, which has failed at a step unless problem is nil.
func (b *build) finish(step string, problem *client.Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status = ready
	if problem != nil {
		b.status = failed
		b.reason = &buildFailure{sdkMessage(problem), step}
	}
}

// report returns the build's state, with a page of its log from an offset on.
func (b *build) report(offset string) buildReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	from, _ := strconv.Atoi(offset)
	from = min(max(from, 0), len(b.log))
	entries := append([]logEntry{}, b.log[from:min(from+logPageSize, len(b.log))]...)
	return buildReport{Status: b.status, Reason: b.reason, Entries: entries, Logs: []string{}}
}
