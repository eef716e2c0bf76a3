//go:build linux || darwin

package runner

import (
	"crypto/ed25519"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func linkTo(t *testing.T, s *Session) *devicelink.Link {
	t.Helper()
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	check(t, err)
	a, b := net.Pipe()
	t.Cleanup(func() { _ = a.Close() })
	go func() {
		if up, err := devicelink.Connect(duplex.Conn(b), devicelink.ConnectConfig{
			Key:       key,
			BrokerKey: ssh.FingerprintSHA256(key.PublicKey()),
			BootID:    "boot",
		}); err == nil {
			up.Serve(Calls(s.Handle), func() {})
		}
	}()
	link, err := devicelink.Accept(t.Context(), a, devicelink.AcceptConfig{HostKey: key, PingEvery: time.Hour})
	check(t, err)
	return link
}

func TestACallThatIsGivenUpWhileItWaitsDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSession(Config{WorkDir: t.TempDir(), DiskCalls: 1, Snapshots: snapshot.New(t.TempDir(), t.TempDir())})
		link := linkTo(t, s)
		makeDir := func(name string) *devicelink.Channel {
			c, err := link.Open(devicelink.Caller{}, devicelink.Message{
				File: &devicelink.FileRequest{Op: devicelink.OpMakeDir, Path: name},
			})
			check(t, err)
			synctest.Wait()
			return c
		}
		s.disk.take()
		givenUp := makeDir("given up")
		wanted := makeDir("wanted")
		check(t, givenUp.Close())
		synctest.Wait()
		s.disk.give()
		_, err := wanted.Answer()
		check(t, err)
		if _, err := os.Stat(filepath.Join(s.WorkDir, "given up")); !os.IsNotExist(err) {
			t.Errorf("looking for its folder gave %v", err)
		}
	})
}
