//go:build linux || darwin

package runner

import "io"

// diskSlots bounds the calls that work on files at once, since each holds a thread while it waits for the disk.
// A call gives up its slot while it waits for the broker, so one that stalls holds up no other. Nil is no bound.
type diskSlots chan struct{}

func (d diskSlots) take() { d.await(nil) }

// await takes a slot, unless the broker gives the call up first. It may have done so
// because a grant was withdrawn, so nothing of the call must then be done.
func (d diskSlots) await(givenUp <-chan struct{}) bool {
	if d == nil {
		return true
	}
	select {
	case d <- struct{}{}:
		return true
	case <-givenUp:
		return false
	}
}

func (d diskSlots) give() {
	if d != nil {
		<-d
	}
}

// reader returns r for the holder of a slot to read from.
func (d diskSlots) reader(r io.Reader) io.Reader {
	if d == nil {
		return r
	}
	return offDisk{slots: d, r: r}
}

// writer returns w for the holder of a slot to write to.
func (d diskSlots) writer(w io.Writer) io.Writer {
	if d == nil {
		return w
	}
	return offDisk{slots: d, w: w}
}

// offDisk reads or writes without its caller's slot.
type offDisk struct {
	slots diskSlots
	r     io.Reader
	w     io.Writer
}

func (o offDisk) Read(p []byte) (int, error) {
	o.slots.give()
	defer o.slots.take()
	return o.r.Read(p)
}

func (o offDisk) Write(p []byte) (int, error) {
	o.slots.give()
	defer o.slots.take()
	return o.w.Write(p)
}
