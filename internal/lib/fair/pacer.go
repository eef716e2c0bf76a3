package fair

import (
	"context"
	"sync"
	"time"
)

const (
	// activeFor is how long a party counts as active after it was last noted.
	activeFor = 10 * time.Second
	// restFactor has heavy work take a quarter of the time at most.
	restFactor = 3
	// longestRest bounds the wait after one piece of work.
	longestRest = 2 * time.Second
)

// Pacer has a party rest after each piece of heavy work, but only while another party is active. The zero Pacer is ready to use.
type Pacer struct {
	mu sync.Mutex
	// latest is the party that was noted last, and other the latest one besides.
	latest, other sighting
	restsUntil    map[string]time.Time
}

type sighting struct {
	party string
	at    time.Time
}

// Note says that a party has work which should not be held up.
func (p *Pacer) Note(party string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.latest.party != party {
		p.other = p.latest
	}
	p.latest = sighting{party, time.Now()}
}

// Worked says that a party has just done heavy work for a time.
func (p *Pacer) Worked(party string, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	rival := p.latest
	if rival.party == party {
		rival = p.other
	}
	if time.Since(rival.at) > activeFor {
		delete(p.restsUntil, party)
		return
	}
	if p.restsUntil == nil {
		p.restsUntil = map[string]time.Time{}
	}
	owed := max(time.Until(p.restsUntil[party]), 0)
	p.restsUntil[party] = time.Now().Add(min(owed+restFactor*took, longestRest))
}

// Rest waits until a party may begin its next piece of heavy work, or until ctx ends.
func (p *Pacer) Rest(ctx context.Context, party string) error {
	p.mu.Lock()
	left := time.Until(p.restsUntil[party])
	p.mu.Unlock()
	if left <= 0 {
		return nil
	}
	select {
	case <-time.After(left):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Lane is for one kind of heavy work. Each party does one piece at a time, and rests as its pacer says.
type Lane struct {
	pacer *Pacer
	// own puts a party's pieces in line, so that it rests without holding one of the shared slots.
	own, shared *Queue
}

// NewLane returns a lane in which so many parties can work at once.
func NewLane(pacer *Pacer, width int) *Lane {
	return &Lane{pacer: pacer, own: NewQueue(AnyNumber, 1), shared: NewQueue(width, 1)}
}

// Do calls work when it is the party's turn, unless ctx ends before.
func (l *Lane) Do(ctx context.Context, party string, work func() error) error {
	leaveOwn, err := l.own.Enter(ctx, party)
	if err != nil {
		return err
	}
	defer leaveOwn()
	if err := l.pacer.Rest(ctx, party); err != nil {
		return err
	}
	leave, err := l.shared.Enter(ctx, party)
	if err != nil {
		return err
	}
	defer leave()
	began := time.Now()
	defer func() { l.pacer.Worked(party, time.Since(began)) }()
	return work()
}
