//go:build linux

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/internal/testengine"
)

var (
	chaosFaults = flag.Int("faults", 40, "how many faults TestChaos causes")
	chaosSeed   = flag.Uint64("seed", 1, "the seed of its faults and commands")
)

// TestChaos kills the broker, its engine, runners and links at random beneath a mixed workload. Half of the faults are
// on Docker. The others are on containerd, through relays.
func TestChaos(t *testing.T) {
	for _, name := range []string{"docker", "containerd"} {
		t.Run(name, func(t *testing.T) {
			own := testengine.NewExpendable(t, name)
			c := newChaos(t, engineAt(name, own.Address), testengine.Runner(t), fmt.Sprint("relay: ", name == "containerd"))
			c.crashEngine = own.Crash
			// What a process leaks goes with it, so the broker and the devices' runners live through the last quarter.
			mild := []fault{c.cutLinks, c.cutLinks, c.killSandbox, c.killSandbox, c.toggleGrant, c.toggleGrant, c.toggleConnector, c.killEngine}
			all := append(slices.Clone(mild), c.killBroker, c.killBroker, c.killBroker, c.killDevice, c.killDevice)
			usual := c.holdings()
			faults := *chaosFaults / 2
			found := c.run(slices.Concat(c.draw(all, faults-faults/4), c.draw(mild, faults/4)))
			if len(found) > 0 {
				t.Errorf("with the seed %d, the checker has %d findings:\n%s", *chaosSeed, len(found),
					strings.Join(found[:min(len(found), 30)], "\n"))
			}
			t.Logf("tasks that Docker itself has lost: %d", own.Sweep())
			t.Logf("processes that a killed keeper had not noted yet: %d", c.endUnnoted())
			equal(t, "something came through the gate", c.files.downloads.Load() > 0, true)
			equal(t, "the connector was used", len(c.files.logins) > 0, true)
			c.checkLeaks(usual)
		})
	}
}

func TestChaosFindsARunnerThatForgetsWhatItStarted(t *testing.T) {
	e := engineFor(t, "bubblewrap")
	c := newChaos(t, e, testengine.FaultyRunner(t, "../internal/runner/session.go",
		"if e == nil && req.Command != nil {", "if req.Command != nil {"))
	// A second run that is followed from beyond its window never gets there, and would stall its lane.
	for _, l := range slices.Concat(c.boxes, c.remotes) {
		l.brief = true
	}
	kill := func() string { // the fault shows only if a command is running then
		c.goesOn(slices.Concat(c.boxes, c.remotes))
		testengine.Eventually(t, "commands are running", func() bool {
			return !strings.Contains(c.s.metrics(), "\nremit_execs 0\n")
		})
		return c.killBroker()
	}
	contains(t, strings.Join(c.run(c.draw([]fault{kill}, 8)), "\n"), "it ran 2 times")
}

// chaos is a broker, two devices, and six lanes of work.
type chaos struct {
	*testing.T
	s           deviceServer
	crashEngine func()
	computers   []*computer
	// boxes are the lanes in sandboxes, and remotes those on devices.
	boxes, remotes []*lane
	dice           *rand.Rand
	files          *fileServer
	history        *history
	keepersKilled  map[*computer][]span
	// withdrawn holds the scopes that lack their grant, and tally counts each kind of fault.
	withdrawn map[string]span
	tally     map[string]int
}

// A fault returns its name.
type fault func() string

func newChaos(t *testing.T, e engine, runner string, config ...string) *chaos {
	t.Helper()
	c := &chaos{
		T:         t,
		dice:      rand.New(rand.NewPCG(*chaosSeed, uint64(len(e.name)))),
		history:   newHistory(),
		withdrawn: map[string]span{},
		tally:     map[string]int{},
	}
	c.keepersKilled = map[*computer][]span{}
	e.raced = true
	c.s = serveDevicesWith(t, e, runner, "", append(config, "warm: 2")...)
	c.files = newFileServer(t)
	route := fmt.Sprintf("routes: [{cidr: 127.0.0.1/32, ports: [%d]}]", c.files.port())
	c.s.apply("{kind: Org, name: default, privateRanges: [127.0.0.1/32]}")
	c.s.apply(c.files.connector())
	platform := c.s.caller("default", "")
	add := func(lanes *[]*lane, name, place, ledger, profile string) {
		l := &lane{
			scope:     "default/" + name,
			place:     place,
			ledger:    ledger,
			downloads: []string{":"},
			front:     platform,
			dice:      rand.New(rand.NewPCG(c.dice.Uint64(), 0)),
		}
		*lanes = append(*lanes, l)
		c.s.apply(fmt.Sprintf("{kind: Profile, name: %s, scope: default, %s}", name, profile),
			fmt.Sprintf("{kind: Scope, name: %s, profile: %s}", l.scope, name))
	}
	add(&c.boxes, "pool", "pool", "", route)
	for _, mode := range []string{"sandbox", "paired"} {
		ledger := t.TempDir()
		add(&c.boxes, mode, mode, ledger,
			fmt.Sprintf("runMode: %s, mounts: [{source: %s, target: %s}], %s", mode, ledger, ledgerDir, route))
	}
	for _, l := range c.boxes {
		l.downloads = c.files.commands(l.scope)
		c.grantConnector(l, "files")
	}
	for i, name := range []string{"laptop", "desk"} {
		c.computers = append(c.computers, c.s.computer().enrol(name))
		for n := range 2 - i {
			add(&c.remotes, fmt.Sprint(name, n), name, c.computers[i].home+"/ledger", "runMode: device, device: "+name)
			c.grant(c.remotes[len(c.remotes)-1], name)
		}
	}
	return c
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

// draw deals faults as from a pack, so that a short run has some of each.
func (c *chaos) draw(pack []fault, n int) (drawn []fault) {
	for len(drawn) < n {
		for _, i := range c.dice.Perm(len(pack)) {
			drawn = append(drawn, pack[i])
		}
	}
	return drawn[:n]
}

// run works through the faults, and returns what the checker finds.
func (c *chaos) run(faults []fault) []string {
	var stop atomic.Bool
	var running sync.WaitGroup
	lanes := slices.Concat(c.boxes, c.remotes)
	c.Cleanup(func() {
		running.Wait()
		if c.Failed() {
			for _, l := range lanes {
				c.Log(l.describe())
			}
		}
	})
	for _, l := range lanes {
		running.Go(func() { l.run(c.Context(), &stop) })
	}
	for n, cause := range faults {
		if n%10 == 0 {
			c.goesOn(lanes)
		}
		time.Sleep(time.Duration(c.dice.IntN(600)) * time.Millisecond)
		c.tally[cause()]++
	}
	for _, l := range c.remotes {
		c.restore(l)
	}
	c.goesOn(lanes)
	stop.Store(true)
	running.Wait()

	ledgers := map[string]string{}
	ends := map[string]int{}
	for _, l := range lanes {
		ledgers[l.place] = l.inner
		if l.ledger != "" {
			ledgers[l.place] = string(got(os.ReadFile(l.ledger + "/traces"))(c))
		}
		c.history.commands = append(c.history.commands, l.commands...)
	}
	for place, text := range ledgers {
		c.history.addTraces(place, text)
	}
	c.history.addKept(c.s.server)
	for _, command := range c.history.commands {
		if command.answer == nil {
			ends["refused"]++
		} else {
			ends[fmt.Sprint(command.answer.State, "/", command.answer.EndReason)]++
		}
	}
	c.Logf("faults: %v\ncommands: %v\ndownloads: %d", c.tally, ends, c.files.downloads.Load())
	return append(c.history.faults(), c.files.faults()...)
}

// goesOn waits until a command has gone well in each lane that has its grant.
func (c *chaos) goesOn(lanes []*lane) {
	c.Helper()
	var before []int64
	for _, l := range lanes {
		before = append(before, l.good.Load())
	}
	for i, l := range lanes {
		_, withdrawn := c.withdrawn[l.scope]
		testengine.Eventually(c, l.scope+" goes on", func() bool { return withdrawn || l.good.Load() > before[i] })
	}
}

// during notes when something is done to the places of some lanes.
func during(spans map[string][]span, lanes []*lane, do func()) {
	began := time.Now()
	do()
	for _, l := range lanes {
		spans[l.place] = append(spans[l.place], span{asked: began, from: began, to: time.Now()})
	}
}

// killBroker lets another fault happen before the next one starts, every other time.
func (c *chaos) killBroker() string {
	c.s.stop(syscall.SIGKILL)
	defer c.s.start()
	if c.dice.IntN(2) == 0 {
		return "broker and " + pick(c.dice, []fault{c.killSandbox, c.killDevice})()
	}
	return "broker"
}

func (c *chaos) killEngine() string {
	if c.s.engine.name == "docker" { // which ends its containers when it comes back
		during(c.history.deaths, c.boxes, c.crashEngine)
	} else {
		during(c.history.outages, c.boxes, c.crashEngine)
	}
	return "engine"
}

func (c *chaos) killSandbox() string {
	l := pick(c.dice, c.boxes)
	during(c.history.deaths, []*lane{l}, func() {
		for _, pid := range c.s.runners() {
			mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
			if err == nil && strings.Contains(string(mounts), l.ledger+" "+ledgerDir) == (l.ledger != "") {
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended meanwhile
			}
		}
	})
	return "sandbox"
}

func (c *chaos) killDevice() string {
	computer := pick(c.dice, c.computers)
	keepers := map[bool]string{true: "|keep"}[c.dice.IntN(2) == 0]
	during(c.history.deaths, []*lane{{place: computer.name}}, func() {
		computer.sh(`pkill -KILL -f 'remit-runne[r] (run|connect` + keepers +
			`)'; while pgrep -f 'remit-runne[r] (run|connect)' >/dev/null; do sleep 0.01; done`)
	})
	if keepers != "" {
		c.keepersKilled[computer] = append(c.keepersKilled[computer],
			c.history.deaths[computer.name][len(c.history.deaths[computer.name])-1])
	}
	computer.sh("setsid remit-runner run >>runner.log 2>&1 </dev/null &")
	return "device"
}

// cutLinks first has the devices' links swallow what is sent, so that both ends have bytes in flight.
func (c *chaos) cutLinks() string {
	for _, cable := range []*cable{c.s.link, c.s.api} {
		cable.lossy.Store(true)
	}
	time.Sleep(time.Duration(c.dice.IntN(300)) * time.Millisecond)
	for _, cable := range []*cable{c.s.link, c.s.api} {
		cable.lossy.Store(false)
		cable.cut()
	}
	for _, pid := range c.s.inSandboxes("relay") {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	return "links"
}

func (c *chaos) grant(l *lane, devices string) {
	c.s.apply(fmt.Sprintf("{kind: Scope, name: %s, profile: %s, devices: [%s]}", l.scope, filepath.Base(l.scope), devices))
}

func (c *chaos) toggleGrant() string {
	if l := pick(c.dice, c.remotes); !c.restore(l) {
		heard := c.dice.IntN(3) > 0
		if heard { // only a command that goes well shows that the link is no dead one
			c.goesOn([]*lane{l})
			c.goesOn([]*lane{l})
			time.Sleep(time.Duration(c.dice.IntN(100)) * time.Millisecond)
		}
		asked := time.Now()
		c.grant(l, "")
		c.withdrawn[l.scope] = span{asked: asked, from: time.Now(), heard: heard}
	}
	return "grant"
}

func (c *chaos) restore(l *lane) bool {
	withdrawal, withdrawn := c.withdrawn[l.scope]
	if withdrawn {
		withdrawal.to = time.Now()
		c.grant(l, l.place)
		delete(c.withdrawn, l.scope)
		c.history.withdrawals[l.scope] = append(c.history.withdrawals[l.scope], withdrawal)
	}
	return withdrawn
}

// endUnnoted ends and counts what a device with no cgroup is known to lose: a process that detached just as its runner
// and its keeper were both killed. Each has the time of its start in its argument.
func (c *chaos) endUnnoted() (n int) {
	notedWithin := testengine.Stretch(1500 * time.Millisecond)
	for computer, kills := range c.keepersKilled {
		for line := range strings.Lines(computer.sh("pgrep -af '^sleep 9999' || true")) {
			var pid, nanos int64
			got(fmt.Sscanf(line, "%d sleep 9999.%d", &pid, &nanos))(c)
			if slices.ContainsFunc(kills, func(kill span) bool {
				return time.Unix(0, nanos).After(kill.from.Add(-notedWithin)) &&
					time.Unix(0, nanos).Before(kill.to.Add(notedWithin))
			}) {
				computer.sh(fmt.Sprint("kill ", pid, " || true"))
				n++
			}
		}
	}
	return n
}

// holdings counts, by name, what a broker and devices that have no session hold.
func (c *chaos) holdings() map[string]int {
	http.DefaultClient.CloseIdleConnections()
	c.s.awaitWarm(2)
	descriptors := func(pid int) int { // but for the database's, which grow to a bound
		return len(slices.DeleteFunc(got(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)))(c), func(path string) bool {
			target, _ := os.Readlink(path)
			return strings.Contains(target, "remit.db")
		}))
	}
	var goroutines int
	_, rest, _ := strings.Cut(c.s.metrics(), "\ngo_goroutines ")
	got(fmt.Sscan(rest, &goroutines))(c)
	held := map[string]int{
		"broker's goroutines":            goroutines,
		"broker's descriptors":           descriptors(c.s.process.Process.Pid),
		"containers, folders and mounts": len(c.s.engine.leftovers(c, c.s.path("data"))),
		"processes in sandboxes":         len(c.s.inSandboxes("")),
	}
	for _, computer := range c.computers {
		var processes, open int
		got(fmt.Sscan(computer.sh(`pgrep -cu agent; ls /proc/$(pgrep -of 'remit-runne[r] (run|connect)')/fd | wc -l`),
			&processes, &open))(c)
		held[computer.name+"'s processes"] = processes
		held[computer.name+"'s descriptors"] = open
	}
	return held
}

// checkLeaks allows for a few idle connections to the engine, and for the reaper's half a minute.
func (c *chaos) checkLeaks(usual map[string]int) {
	slack := map[string]int{
		"broker's goroutines":  6,
		"broker's descriptors": 3,
		"laptop's descriptors": 1,
		"desk's descriptors":   1,
	}
	for deadline := time.Now().Add(testengine.WaitLimit); ; time.Sleep(200 * time.Millisecond) {
		held := c.holdings()
		leaked := false
		for name, n := range held {
			leaked = leaked || n > usual[name]+slack[name]
		}
		if !leaked {
			c.Logf("held before: %v\nheld after:  %v", usual, held)
			return
		}
		if time.Now().After(deadline) {
			for _, computer := range c.computers {
				c.Logf("on %s, whose keepers were killed at %v:\n%s", computer.name, c.keepersKilled[computer],
					computer.sh("ps -u agent -o pid,ppid,lstart,args"))
			}
			c.Fatalf("something has leaked\nbefore: %v\nafter:  %v\n%v", usual, held,
				c.s.engine.leftovers(c, c.s.path("data")))
		}
	}
}
