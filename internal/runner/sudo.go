//go:build linux

package runner

import (
	"net"
	"os"

	"github.com/remit-exec/remit/internal/runner/process"
	"github.com/remit-exec/remit/internal/runner/sudo"
)

// serveSudo starts a program as another user, for any process of a sandbox that has root.
func (s *Session) serveSudo(starter process.Starter, conn net.Conn) {
	sudo.Serve(conn, func(launch process.Launch, streams []*os.File) (process.Child, error) {
		launch.Env = withoutHomeInstalls(launch.Env)
		s.mu.Lock()
		defer s.mu.Unlock()
		for s.suspension.proceed != nil {
			s.mayStart.Wait()
		}
		return starter.Start(launch, streams)
	})
}
