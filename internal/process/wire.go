//go:build linux || darwin

package process

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// note is a message between a runner and a keeper, about the child that the runner has numbered.
type note struct {
	Child int `json:"child"`
	// From the runner. A launch comes with its streams.
	Launch *Launch        `json:"launch,omitempty"`
	Signal syscall.Signal `json:"signal,omitempty"`
	// From the keeper.
	Started *id                 `json:"started,omitempty"`
	Errno   syscall.Errno       `json:"errno,omitempty"`
	Status  *syscall.WaitStatus `json:"status,omitempty"`
}

const (
	maxNote = 16 << 20
	// answerWithin is how long a keeper has, since a command could stop it.
	answerWithin = 10 * time.Second
)

// wire carries notes, each after its length.
type wire struct {
	conn    *net.UnixConn
	sending sync.Mutex
}

func newWire(f *os.File) (*wire, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if unix, ok := conn.(*net.UnixConn); ok {
		return &wire{conn: unix}, nil
	}
	return nil, errors.Join(errors.New("a keeper is started by the runner alone"), err)
}

func (w *wire) send(n note, streams ...*os.File) error {
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	var rights []byte
	if len(streams) > 0 {
		rights = syscall.UnixRights(int(streams[0].Fd()), int(streams[1].Fd()), int(streams[2].Fd()))
	}
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.conn.SetWriteDeadline(time.Now().Add(answerWithin))
	sent, _, err := w.conn.WriteMsgUnix(frame, rights, nil)
	if err == nil && sent < len(frame) {
		_, err = w.conn.Write(frame[sent:])
	}
	return err
}

func (w *wire) receive() (n note, streams []*os.File, _ error) {
	header, rights := make([]byte, 4), make([]byte, syscall.CmsgSpace(3*4))
	got, gotRights, _, _, err := w.conn.ReadMsgUnix(header, rights)
	if err != nil {
		return n, nil, err
	}
	messages, _ := syscall.ParseSocketControlMessage(rights[:gotRights])
	for _, message := range messages {
		fds, _ := syscall.ParseUnixRights(&message)
		for _, fd := range fds {
			streams = append(streams, os.NewFile(uintptr(fd), "stream"))
		}
	}
	if _, err := io.ReadFull(w.conn, header[got:]); err != nil {
		return n, nil, err
	}
	body := make([]byte, min(binary.BigEndian.Uint32(header), maxNote))
	if _, err := io.ReadFull(w.conn, body); err != nil {
		return n, nil, err
	}
	err = json.Unmarshal(body, &n)
	return n, streams, err
}
