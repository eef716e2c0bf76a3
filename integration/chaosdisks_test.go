//go:build linux

package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// TestChaosOnDisks kills the broker in the middle of pauses, wakings, forks, templates and deletions, and kills
// sandboxes. A third of the faults go to each way of keeping disks.
func TestChaosOnDisks(t *testing.T) {
	bucket := testengine.NewBucket(t)
	for name, e := range map[string]engine{
		"cloned":      engineFor(t, "docker"),
		"plain":       asOrdinaryUser(engineFor(t, "bubblewrap")),
		"in a bucket": withBucket(engineFor(t, "bubblewrap"), bucket, bucket.Address),
	} {
		t.Run(name, func(t *testing.T) {
			s := serveWith(t, testengine.Remit(t), e, "warm: 1")
			s.profile("persistent: true, timeouts: {idle: 1s}, limits: {disk: 64Mi}, onStart: [" + strconv.Quote(claimDisk) + "]")
			runDiskChaos(t, s, (*chaosFaults+2)/3)
			s.asAdmin().Finish()
			// An upload that was cut short is reaped only after an hour, so the bucket is not counted here.
			t.Logf("archives that are left for the bucket's reaper: %d", len(bucket.Keys(t)))
			s.stop(syscall.SIGTERM)
			s.start() // whose reaper runs at once, and whose clean-up finds what has leaked
		})
	}
}

// claimDisk holds a lock for as long as its sandbox lives, and leaves a mark if another sandbox has that.
const claimDisk = `(flock -n 9 || touch two-writers; exec sleep 9999) 9>lock >/dev/null 2>&1 &`

// diskStep is one of the things that a chat does.
type diskStep string

var diskSteps = []diskStep{"write", "pause", "stop", "wake", "fork", "template", "delete"}

func runDiskChaos(t *testing.T, s *server, faults int) {
	dice := rand.New(rand.NewPCG(*chaosSeed, 0))
	begun := make(chan diskStep)
	var stop atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer stop.Store(true)
	var acknowledged atomic.Int64
	for i := range 4 {
		chat := &diskChat{t: t, front: s.Client, name: fmt.Sprint("chat", i), begun: begun, acknowledged: &acknowledged}
		running.Go(func() { chat.run(rand.New(rand.NewPCG(*chaosSeed, uint64(i+1))), &stop) })
	}

	tally := map[string]int{}
	for n := 0; n < faults && !t.Failed(); n++ {
		wanted := diskSteps[n%len(diskSteps)]
		for late := time.After(testengine.WaitLimit); ; {
			select {
			case step := <-begun:
				if step != wanted {
					continue
				}
			case <-late:
				t.Fatalf("no chat has come to %s", wanted)
			}
			break
		}
		time.Sleep(time.Duration(dice.ExpFloat64() * float64(25*time.Millisecond)))
		if runners := s.runners(); dice.IntN(5) == 0 && len(runners) > 0 {
			_ = syscall.Kill(pick(dice, runners), syscall.SIGKILL) // it may have ended meanwhile
			tally["sandbox"]++
			continue
		}
		s.stop(syscall.SIGKILL)
		s.start()
		tally["broker, in "+string(wanted)]++
	}
	t.Logf("faults: %v\nacknowledged writes: %d", tally, acknowledged.Load())
}

// diskChat appends numbers to a file, in one session after another, each a copy of the one before.
type diskChat struct {
	t            *testing.T
	front        *client.Client
	name         string
	begun        chan<- diskStep
	acknowledged *atomic.Int64

	session string
	// count numbers its requests. sure holds the numbers whose writes were acknowledged, and unsure those that were cut.
	count        int
	sure, unsure []string
}

func (c *diskChat) run(dice *rand.Rand, stop *atomic.Bool) {
	c.session = c.open("")
	for !stop.Load() && !c.t.Failed() {
		c.write("write")
		switch dice.IntN(5) {
		case 0:
			c.pause()
			c.write("wake")
		case 1:
			c.pause()
			time.Sleep(time.Second) // its idle time-out
			c.begin("stop")
			time.Sleep(time.Duration(dice.IntN(700)) * time.Millisecond)
			c.write("wake")
		case 2, 3:
			c.begin("fork")
			c.moveTo(c.open(c.session))
		default:
			c.throughTemplate()
		}
	}
	c.write("write")
}

func (c *diskChat) begin(step diskStep) {
	select {
	case c.begun <- step:
	default:
	}
}

func (c *diskChat) next() string {
	c.count++
	return fmt.Sprint(c.name, "-", c.count)
}

// must repeats a call that a fault has cut. done is the refusal that says that an earlier try took effect.
func must[T any](c *diskChat, done client.Code, call func(context.Context) (T, error)) T {
	for deadline := time.Now().Add(testengine.WaitLimit); ; time.Sleep(100 * time.Millisecond) {
		value, err := retry(c.t.Context(), call)
		code := client.CodeOf(err)
		if (code == client.CodeSandboxInterrupted || code == client.CodeSandboxStartFailed) && time.Now().Before(deadline) {
			continue
		}
		if err != nil && (code != done || done == "") {
			c.t.Errorf("%s, in %s: %v [%s]", c.name, c.session, err, code)
			runtime.Goexit()
		}
		return value
	}
}

// open returns a session whose sandbox has started, since one that never does keeps no files.
func (c *diskChat) open(from string) string {
	req := client.SessionRequest{Scope: "default", Conversation: c.next(), From: from}
	for {
		opened := must(c, "", func(ctx context.Context) (*client.Session, error) { return c.front.OpenSession(ctx, req) })
		if opened.State == client.SessionRunning {
			return opened.ID
		}
	}
}

func (c *diskChat) pause() {
	c.begin("pause")
	must(c, "", func(ctx context.Context) (*client.Session, error) { return c.front.PauseSession(ctx, c.session) })
}

func (c *diskChat) moveTo(session string) {
	c.begin("delete")
	must(c, "", func(ctx context.Context) (*client.Session, error) { return c.front.EndSession(ctx, c.session) })
	c.session = session
}

func (c *diskChat) throughTemplate() {
	req := client.TemplateRequest{Name: c.next(), SessionID: c.session}
	c.begin("template")
	must(c, client.CodeTemplateExists, func(ctx context.Context) (*client.Template, error) { return c.front.SaveTemplate(ctx, req) })
	c.moveTo("")
	c.session = c.open(req.Name)
	c.begin("delete")
	must(c, client.CodeNotFound, func(ctx context.Context) (*client.Template, error) {
		return c.front.DeleteTemplate(ctx, "", req.Name)
	})
}

// write appends a number, and checks all that the file then holds.
func (c *diskChat) write(step diskStep) {
	number := c.next()
	req := client.ExecRequest{Command: "echo " + number + " >>numbers; cat numbers; ls two-writers 2>/dev/null; true", IdempotencyKey: number}
	c.begin(step)
	e := must(c, "", func(ctx context.Context) (*client.Exec, error) { return c.front.Exec(ctx, c.session, req) })
	if e.EndReason != client.EndExited {
		c.unsure = append(c.unsure, number)
		if e.EndReason != client.CodeSandboxInterrupted && e.EndReason != client.CodeSandboxStartFailed {
			c.t.Errorf("%s, in %s, ended without cause: %s", number, c.session, outcome(e))
		}
		return
	}
	c.sure = append(c.sure, number)
	c.acknowledged.Add(1)
	found := slices.DeleteFunc(strings.Fields(e.Stdout), func(n string) bool { return slices.Contains(c.unsure, n) })
	if !slices.Equal(found, c.sure) {
		c.t.Errorf("%s has %d lines that end in %v, and not %d that end in %v", c.session,
			len(found), found[max(len(found)-5, 0):], len(c.sure), c.sure[max(len(c.sure)-5, 0):])
	}
}
