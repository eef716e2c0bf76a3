//go:build linux || darwin

package daemon

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
)

// Log reads the owner's log, and can go on where it stopped.
type Log struct {
	state State
	// file is the one that is being read, and offset is the end of its last whole line.
	file   fs.FileInfo
	offset int64
}

// Log returns a reader that is at the start of the log.
func (s State) Log() *Log { return &Log{state: s} }

// ReadNew passes on each entry that it has not read yet, oldest first. A line that a crash cut short is left out.
func (l *Log) ReadNew(each func(Entry)) error {
	for _, name := range []string{journalFile + ".old", journalFile} {
		if err := l.readFile(name, each); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (l *Log) readFile(name string, each func(Entry)) error {
	f, err := os.Open(l.state.path(name))
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if l.file == nil || !os.SameFile(l.file, info) || info.Size() < l.offset {
		if l.file != nil && name != journalFile {
			return nil // it was read before the file that is being read now
		}
		l.file, l.offset = info, 0
	}
	lines := bufio.NewReader(io.NewSectionReader(f, l.offset, 2*maxJournal))
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		l.offset += int64(len(line))
		var entry Entry
		if json.Unmarshal(line, &entry) == nil {
			each(entry)
		}
	}
}
