package client

// The WebSocket at /v1/execs/{id}/attach carries bytes in binary messages, whose first byte says
// which stream they belong to, and everything else as an [AttachMessage] in text messages.
const (
	AttachStdin byte = iota
	AttachStdout
	AttachStderr
)

// MaxAttachData is the most data that one binary message may carry.
const MaxAttachData = 1 << 20

// AttachMessage is a text message on an attached WebSocket. One field is set.
type AttachMessage struct {
	// EOF closes the command's stdin. From the caller.
	EOF bool `json:"eof,omitempty"`
	// Signal is sent to the command. From the caller.
	Signal string `json:"signal,omitempty"`
	// Resize changes the command's terminal. From the caller.
	Resize *TerminalSize `json:"resize,omitempty"`
	// Ack says up to where the caller has each output stream, if it attached with ack=true.
	Ack *OutputOffsets `json:"ack,omitempty"`

	// Stdin acknowledges each stdin message. From the broker.
	Stdin *StdinResult `json:"stdin,omitempty"`
	// StdinClosed says that the command takes no more input. From the broker.
	StdinClosed bool `json:"stdinClosed,omitempty"`
	// Gap says that a stream goes on at a later offset, as some bytes were not kept. From the broker.
	Gap *Gap `json:"gap,omitempty"`
	// Exit follows the last output, and ends the conversation. From the broker.
	Exit *Exec `json:"exit,omitempty"`
	// Error ends the conversation. From the broker.
	Error *Problem `json:"error,omitempty"`
}

// OutputOffsets holds an offset in each output stream.
type OutputOffsets struct {
	Stdout int64 `json:"stdout"`
	Stderr int64 `json:"stderr"`
}

// Gap is a jump in an output stream.
type Gap struct {
	Stream Stream `json:"stream"`
	Offset int64  `json:"offset"`
}
