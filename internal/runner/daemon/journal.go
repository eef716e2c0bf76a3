//go:build linux || darwin

package daemon

import (
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// The log keeps one file of this size besides the one that it is writing.
const maxJournal, maxEntryText = 8 << 20, 16 << 10

// Entry is a line of the owner's log.
type Entry struct {
	Time time.Time `json:"time"`
	devicelink.Caller
	// Action is run, stdin, ended, refused, held, approved, guard, review, diff, undo, or an operation on a file.
	Action string `json:"action"`
	What   string `json:"what"`
	Dir    string `json:"dir,omitempty"`
	// Stdin is the input of a command that is held.
	Stdin string `json:"stdin,omitempty"`
	// Why is the reason for a refusal or a wait, or a remark.
	Why string `json:"why,omitempty"`
	// Status is set when a command has ended.
	Status *int `json:"status,omitempty"`
}

type journal struct {
	state State
	say   func(string, ...any)

	mu       sync.Mutex
	file     *os.File
	size     int64
	openedAt time.Time
	broken   bool
}

func (j *journal) add(caller devicelink.Caller, action, what string) {
	j.write(Entry{Caller: caller, Action: action, What: what})
}

// write lets work go on if it fails, or no command could free a full disk.
func (j *journal) write(entry Entry) {
	entry.Time = time.Now()
	for _, text := range []*string{&entry.What, &entry.Stdin, &entry.Why} {
		*text = plain.Cut(*text, maxEntryText)
	}
	line, _ := json.Marshal(entry)
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.append(append(line, '\n'))
	if err != nil && !j.broken {
		j.say("cannot write the log: %v", err)
	}
	j.broken = err != nil
}

// append opens the file again each second, in case its owner has removed it.
func (j *journal) append(line []byte) (err error) {
	if path := j.state.path(journalFile); j.file == nil || j.size > maxJournal || time.Since(j.openedAt) > time.Second {
		_ = j.file.Close()
		j.size = 0
		if info, err := os.Stat(path); err == nil && (info.Size() <= maxJournal || os.Rename(path, path+".old") != nil) {
			j.size = info.Size()
		}
		j.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		j.openedAt = time.Now()
	}
	n, err := j.file.Write(line)
	j.size += int64(n)
	return err
}
