//go:build linux || darwin

package session_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func TestWhatAnEngineNeglectsIsWarnedOfOrRefused(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		open := func() error {
			return expect.Failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"}))
		}
		expect.Equal(t, "warnings on a faithful engine", len(drive.Open(t, s.Client, "default").View.Warnings), 0)

		s.Engine.Neglect(func(found *devicelink.Isolation) { found.Networked = true })
		expect.Refused(t, open(), client.CodeSandboxStartFailed, "network interface")

		s.Engine.Neglect(func(found *devicelink.Isolation) { found.MemoryBytes = 0 })
		for range 2 {
			warnings := drive.Open(t, s.Client, "default").View.Warnings
			expect.Contains(t, fmt.Sprint(warnings), "no limit on memory")
			expect.Equal(t, "warnings", len(warnings), 1)
		}
		expect.Contains(t, fmt.Sprint(expect.Got(s.Status(t.Context()))(t)), "no limit on memory")
	})
}

func TestPolicyIsAskedAgainAboutALimitThatIsFoundMissing(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Policy("placement", `deny contains "needs a limit on pids" if "pids" in input.runtime.unenforced`)
		s.Engine.Neglect(func(found *devicelink.Isolation) { found.Pids = 0 })
		for _, when := range []string{"as the first sandbox starts", "once that is known"} {
			_, err := s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"})
			expect.Contains(t, when+": "+fmt.Sprint(err), "needs a limit on pids")
		}
		s.Engine.Neglect(nil)
		time.Sleep(10 * time.Minute)
		drive.Open(t, s.Client, "default") // once the engine has been mended
	})
}
