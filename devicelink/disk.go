package devicelink

// These calls are about a sandbox's disk. A device's runner does not know them.

// Hold keeps every process still, from the answer until the broker closes the channel or the link ends.
type Hold struct{}

// SaveDisk asks for the archive of the disk. The End after it has the disk's fingerprint.
type SaveDisk struct {
	// Unless is the fingerprint of an earlier archive. If the disk still has it, no data is sent.
	Unless string `json:"unless,omitempty"`
	// Skip holds the absolute paths that are no part of the disk, since something is mounted there.
	Skip []string `json:"skip,omitempty"`
}

// RestoreDisk is followed by the archive of a disk, which the runner unpacks. The answer counts the files that were
// skipped.
type RestoreDisk struct {
	// Skip is as in [SaveDisk].
	Skip []string `json:"skip,omitempty"`
	// Sync has the runner answer only when the files would survive a power cut.
	Sync bool `json:"sync,omitempty"`
}

func (Hold) message() Message           { return Message{Hold: true} }
func (c *SaveDisk) message() Message    { return Message{SaveDisk: c} }
func (c *RestoreDisk) message() Message { return Message{RestoreDisk: c} }
