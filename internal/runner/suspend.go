//go:build linux || darwin

package runner

// suspension is why a session's processes are stopped where they are. Meanwhile no command starts. The session's lock
// guards it.
type suspension struct {
	// paused lasts from a Suspend call to a Continue call, over any number of links.
	paused bool
	// holds counts the calls that keep the processes still while the disk is copied.
	holds int
	// proceed lets the processes go on. It is nil while they run.
	proceed func()
}

// SetPaused stops the session's processes, or lets them go on.
func (s *Session) SetPaused(paused bool) {
	s.changeSuspension(func() { s.suspension.paused = paused })
}

// hold keeps the session's processes still until release is called.
func (s *Session) hold() (release func()) {
	s.changeSuspension(func() { s.suspension.holds++ })
	return func() { s.changeSuspension(func() { s.suspension.holds-- }) }
}

func (s *Session) changeSuspension(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	now := &s.suspension
	switch wanted := now.paused || now.holds > 0; {
	case wanted && now.proceed == nil:
		now.proceed = s.processes().Suspend()
	case !wanted && now.proceed != nil:
		now.proceed()
		now.proceed = nil
		s.mayStart.Broadcast()
	}
}

// awaitUnsuspended waits until a command may start, or has been stopped. The lock is held.
func (s *Session) awaitUnsuspended(e *execution) {
	for s.suspension.proceed != nil && e.stopped == nil {
		s.mayStart.Wait()
	}
}
