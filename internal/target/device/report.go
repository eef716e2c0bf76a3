package device

import (
	"time"

	"github.com/remit-exec/remit/devicelink"
)

// maxReports bounds the reports that are on their way to one device.
const maxReports = 16

// Report tells the device's owner, in the background, of a command that has not been sent. The audit log has it whether or
// not that works.
func (t *Target) Report(caller devicelink.Caller, report devicelink.Report) {
	d := t.device()
	link, _ := d.onlineLink()
	if link == nil {
		return
	}
	select {
	case d.reports <- struct{}{}:
	default:
		return
	}
	t.hub.background(func() {
		defer func() { <-d.reports }()
		c, err := link.Start(caller, &report)
		if err != nil {
			return
		}
		defer c.Close()
		select {
		case <-c.Done():
		case <-time.After(answerWithin):
		}
	})
}
