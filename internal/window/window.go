// Package window holds the part of a byte stream that its receiver does not have yet.
package window

// Window is a run of bytes at a known offset in a stream. The zero value is empty, at offset 0.
// Bytes are never changed in place, so a slice from From stays valid without a lock.
type Window struct {
	start int64
	data  []byte
}

// Start returns the offset of the first byte held.
func (w *Window) Start() int64 { return w.start }

// End returns the offset after the last byte held.
func (w *Window) End() int64 { return w.start + int64(len(w.data)) }

// Len returns how many bytes are held.
func (w *Window) Len() int { return len(w.data) }

// Append copies p to the end.
func (w *Window) Append(p []byte) {
	if len(w.data)+len(p) > cap(w.data) {
		// append grows large slices by a quarter, which would copy a full window again and again.
		w.data = append(make([]byte, 0, 2*(len(w.data)+len(p))), w.data...)
	}
	w.data = append(w.data, p...)
}

// From returns up to limit bytes at offset, or nothing if that offset is not held.
func (w *Window) From(offset int64, limit int) []byte {
	if offset < w.start || offset >= w.End() {
		return nil
	}
	rest := w.data[offset-w.start:]
	return rest[:min(len(rest), limit)]
}

// Drop forgets the bytes before offset. An offset past the end moves the window there.
func (w *Window) Drop(offset int64) {
	switch {
	case offset >= w.End():
		w.start, w.data = offset, w.data[len(w.data):]
	case offset > w.start:
		w.start, w.data = offset, w.data[offset-w.start:]
	}
}
