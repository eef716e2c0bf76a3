//go:build linux

package integration

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/testengine"
)

// crowd is many devices in this process. Each has a real link, and comes back as a runner does, but runs nothing.
type crowd struct {
	*replicas
	size   int
	linked atomic.Int64
}

func gather(tb testing.TB, program string, size int) *crowd {
	tb.Helper()
	c := &crowd{replicas: serveReplicas(tb, program, engine{name: "none"}, 3, "shutdownGrace: 0s"), size: size}
	var devices sync.WaitGroup
	tb.Cleanup(devices.Wait)
	invitations := make([]devicelink.Invitation, size)
	for i := range invitations {
		token := got(c.all[i%3].InviteDevice(tb.Context(), "default", fmt.Sprint("device-", i),
			client.InvitationRequest{}))(tb).Token
		invitations[i] = got(devicelink.ParseToken(token))(tb)
	}
	for i, invitation := range invitations {
		for int(c.linked.Load()) < i-50 { // people do not all enrol at once
			time.Sleep(10 * time.Millisecond)
		}
		_, private, _ := ed25519.GenerateKey(nil)
		cfg := devicelink.ConnectConfig{
			Key:       got(ssh.NewSignerFromKey(private))(tb),
			BrokerKey: invitation.Key,
			BootID:    "boot",
			Device: &devicelink.Device{
				Secret: invitation.Secret, OS: "linux", Arch: "amd64", Hostname: "crowd", User: "agent", Home: deviceHome,
			},
		}
		devices.Go(func() { c.stay(tb.Context(), net.IPv4(127, 1, byte(i>>8), byte(i)), cfg) })
	}
	c.awaitAll()
	return c
}

func (c *crowd) stay(ctx context.Context, from net.IP, cfg devicelink.ConnectConfig) {
	for pause := backoff.New(100*time.Millisecond, 24*time.Second); ctx.Err() == nil; {
		var welcomed atomic.Bool
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: from}}).DialContext(ctx, "tcp",
			c.all[rand.N(len(c.all))].links)
		if err == nil {
			stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
			if uplink, err := devicelink.Connect(conn, cfg); err == nil {
				uplink.Serve(func(_ devicelink.Caller, first devicelink.Message, call *devicelink.Channel) {
					if first.Welcome != nil && first.Welcome.Refusal == "" && !welcomed.Swap(true) {
						c.linked.Add(1)
					}
					_ = call.Send(devicelink.Message{End: &devicelink.End{}})
				}, func() {})
			}
			_ = stop()
			_ = conn.Close()
		}
		if welcomed.Swap(true) {
			c.linked.Add(-1)
			pause.Reset()
		}
		pause.Wait(ctx)
	}
}

var online = regexp.MustCompile(`remit_devices{presence="online"} (\d+)`)

// awaitAll waits until they all have a link, and the database says so.
func (c *crowd) awaitAll() {
	c.tb.Helper()
	for deadline := time.Now().Add(5 * time.Minute); int(c.linked.Load()) < c.size ||
		online.FindStringSubmatch(c.all[0].metrics())[1] != strconv.Itoa(c.size); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.tb.Fatalf("%d of %d devices have a link", c.linked.Load(), c.size)
		}
	}
}

// restart kills some replicas, starts them again, and returns how long it took until all the devices were back.
func (c *crowd) restart(some []*server) time.Duration {
	c.tb.Helper()
	began := time.Now()
	for _, s := range some {
		s.stop(syscall.SIGKILL)
	}
	for _, s := range some {
		s.start()
	}
	c.awaitAll()
	return time.Since(began)
}

func (c *crowd) residentBytes() (total float64) {
	for _, s := range c.all {
		total += s.residentBytes()
	}
	return total
}

func TestManyDevicesComeBackAfterARestart(t *testing.T) {
	c := gather(t, testengine.Remit(t), 200)
	c.restart(c.all)
	devices := got(c.all[1].Devices(t.Context(), "default"))(t).Devices
	equal(t, "devices online",
		len(slices.DeleteFunc(devices, func(d client.DeviceStatus) bool { return d.Presence != client.PresenceOnline })),
		200)
}

// BenchmarkDeviceLinks holds 5,000 idle devices on three replicas, and times their return after a restart.
func BenchmarkDeviceLinks(b *testing.B) {
	const size = 5000
	idle := gather(b, testengine.Remit(b), 1).residentBytes()
	c := gather(b, testengine.Remit(b), size)
	one := c.restart(c.all[:1])
	all := c.restart(c.all)
	until := time.Now().Add(max(time.Minute, 2*devicelink.Silence)) // so that they are held through several pings
	for b.Loop() {                                                  // without which the whole would run twice
		time.Sleep(time.Until(until))
	}
	equal(b, "links that were held", c.linked.Load(), size)
	b.ReportMetric((c.residentBytes()-idle)/size/1024, "KiB/link")
	b.ReportMetric(one.Seconds(), "s-after-one-replica")
	b.ReportMetric(all.Seconds(), "s-after-all-replicas")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkReplicas compares a command on a broker with SQLite, on the replica that holds its session, and through
// another. It also times an answer to an approval from one replica to the other.
func BenchmarkReplicas(b *testing.B) {
	e := engineFor(b, "bubblewrap")
	alone := serveWith(b, testengine.Remit(b), e)
	r := serveReplicas(b, testengine.Remit(b), e, 2)
	session := func(s *server) string {
		return got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	}
	own := session(alone)
	held := session(r.all[0])
	command := func(s *server, id string) func() {
		return func() {
			ended(b, got(s.Exec(b.Context(), id, client.ExecRequest{Argv: []string{"true"}}))(b), client.EndExited, 0)
		}
	}
	var sqlite, holder, forwarded, notice timings
	for b.Loop() {
		sqlite.time(command(alone, own))
		holder.time(command(r.all[0], held))
		forwarded.time(command(r.all[1], held))
	}
	r.all[0].policy("command", askAboutDeploys)
	for i := range 50 {
		asked := got(r.all[0].Exec(b.Context(), held, client.ExecRequest{
			Command: fmt.Sprint("deploy ", i),
			Detach:  true,
		}))(b)
		notice.once(func() {
			got(r.all[1].Deny(b.Context(), asked.ApprovalID, client.Answer{}))(b)
			ended(b, got(r.all[0].ExecStatus(b.Context(), asked.ID, time.Minute))(b), client.CodeApprovalDenied, -1)
		})
	}
	b.ReportMetric(sqlite.quantile(0.5), "ms-sqlite")
	b.ReportMetric(holder.quantile(0.5), "ms-holder")
	b.ReportMetric(forwarded.quantile(0.5), "ms-forwarded")
	b.ReportMetric(notice.quantile(0.5), "ms-notice")
	b.ReportMetric(notice.quantile(1), "ms-notice-worst")
	b.ReportMetric(0, "ns/op")
}
