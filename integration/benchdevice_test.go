//go:build linux

package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// BenchmarkDevice works on one computer through Remit and through OpenSSH, whose connection is shared
// and open already, with the same cipher. Remit's commands go through the HTTP API, with policy and audit. Files go by
// `remit cp` and by scp, between files on one disk; scp runs once more with the cipher that it picks by itself.
func BenchmarkDevice(b *testing.B) {
	testengine.Require(b, "/usr/sbin/sshd", "ssh", "scp")
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"), "devices: {listen: '"+testengine.HostAddress+":0'}")
	c := s.computer().enrol("laptop")
	s.useLaptop()
	platform := s.caller("default", "")
	turn := got(platform.BeginTurn(b.Context(), client.TurnRequest{Scope: "default", Conversation: "bench"}))(b)
	c.startSSHD()
	sameCipher := c.shareSSH("same", "Ciphers aes128-gcm@openssh.com")
	ownCipher := c.shareSSH("own", "")
	run := func(program string, options []string, args ...string) {
		succeeds(b, exec.CommandContext(b.Context(), program, append(options, args...)...))
	}

	// ssh has no way to start a program but through a shell.
	for name, request := range map[string]client.ExecRequest{
		"argv":  {Argv: []string{"true"}},
		"shell": {Command: "true"},
	} {
		b.Run(name, func(b *testing.B) {
			var remit, peer timings
			for b.Loop() {
				remit.time(func() {
					ended(b, got(platform.Exec(b.Context(), turn.SessionID, request))(b), client.EndExited, 0)
				})
				peer.time(func() { run("ssh", sameCipher, "laptop", "true") })
			}
			compare(b, remit, "ssh", peer)
		})
	}

	const size = 128 << 20
	here := s.path("here")
	there := deviceHome + "/there"
	for _, path := range []string{here, c.home + "/there"} {
		f := got(os.Create(path))(b)
		got(io.Copy(f, noise(size)))(b)
		ok(b, f.Close())
	}
	for _, way := range []struct{ name, from, to, copy string }{
		{"upload", here, "HOST:" + there + ".copy", c.home + "/there.copy"},
		{"download", "HOST:" + there, here + ".copy", here + ".copy"},
	} {
		b.Run(way.name, func(b *testing.B) {
			var remit, peer, stock timings
			transfer := func(t *timings, host string, do func(from, to string)) {
				syscall.Sync() // so that neither pays for what the other has left unwritten
				start := time.Now()
				do(strings.Replace(way.from, "HOST", host, 1), strings.Replace(way.to, "HOST", host, 1))
				*t = append(*t, time.Since(start))
				equal(b, "size", got(os.Stat(way.copy))(b).Size(), size)
				ok(b, os.Remove(way.copy))
			}
			for b.Loop() {
				transfer(&remit, turn.SessionID, func(from, to string) { s.cli().run(0, "cp", from, to) })
				transfer(&peer, "laptop", func(from, to string) { run("scp", sameCipher, from, to) })
				transfer(&stock, "laptop", func(from, to string) { run("scp", ownCipher, from, to) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(size/1e3/remit.quantile(0.5), "remit-MB/s")
			b.ReportMetric(size/1e3/peer.quantile(0.5), "scp-MB/s")
			b.ReportMetric(peer.quantile(0.5)/remit.quantile(0.5), "x-as-fast")
			b.ReportMetric(size/1e3/stock.quantile(0.5), "stock-scp-MB/s")
			b.ReportMetric(stock.quantile(0.5)/remit.quantile(0.5), "x-as-fast-as-stock")
		})
	}
}

// startSSHD starts the owner's sshd.
func (c *computer) startSSHD() {
	c.Helper()
	c.sh(`ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user
		printf '%s\n' 'Port 2222' "HostKey $HOME/host" "AuthorizedKeysFile $HOME/user.pub" 'PidFile none' 'Subsystem sftp /usr/lib/openssh/sftp-server' >sshd.conf
		/usr/sbin/sshd -f sshd.conf`)
}

// shareSSH opens a shared connection to it, with one more setting, and returns the options that use that.
func (c *computer) shareSSH(name, setting string) []string {
	c.Helper()
	options := []string{"-F", write(c, c.s.path(name+".conf"), fmt.Sprintf(
		"Hostname %s\nPort 2222\nUser agent\nIdentityFile %s/user\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nBatchMode yes\n%s\nControlPath %s\n",
		c.address, c.home, setting, c.s.path(name+".shared")))}
	master := exec.CommandContext(c.Context(), "ssh", append(options, "-MN", "laptop")...)
	ok(c, master.Start())
	c.Cleanup(func() { _ = master.Wait() })
	testengine.Eventually(c, "the shared connection is open", func() bool {
		_, err := os.Stat(c.s.path(name + ".shared"))
		return err == nil
	})
	return options
}

// BenchmarkConfinedDevice runs commands on a confined device and on one that is not, in turn. The confined one has a
// project of 10,000 files among its folders. The first command of a session starts its confinement, and is not counted.
func BenchmarkConfinedDevice(b *testing.B) {
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"), "devices: {listen: '"+testengine.HostAddress+":0'}")
	sessions := map[string]string{}
	for name, flags := range map[string]string{"confined": "--folders app --network gate", "unconfined": ""} {
		c := s.computer(mayConfine)
		c.sh("mkdir app; cd app; git init -q; " + tenThousandFiles)
		c.launch("remit-runner connect " + flags + " " + c.invite(name).Token)
		s.apply(fmt.Sprintf("{kind: Profile, name: %s, scope: default, runMode: device, device: %[1]s}", name),
			fmt.Sprintf("{kind: Scope, name: default/%s, profile: %[1]s, devices: [%[1]s]}", name))
		sessions[name] = got(s.BeginTurn(b.Context(), client.TurnRequest{Scope: "default/" + name, Conversation: "bench"}))(b).SessionID
	}
	for name, request := range map[string]client.ExecRequest{
		"true":  {Command: "true"},
		"touch": {Command: "touch file", Cwd: deviceHome + "/app"},
	} {
		b.Run(name, func(b *testing.B) {
			run := func(device string) {
				ended(b, got(s.Exec(b.Context(), sessions[device], request))(b), client.EndExited, 0)
			}
			run("confined")
			run("unconfined")
			var confined, unconfined timings
			for b.Loop() {
				confined.time(func() { run("confined") })
				unconfined.time(func() { run("unconfined") })
			}
			compare(b, confined, "unconfined", unconfined)
		})
	}
}
