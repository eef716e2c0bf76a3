// Package fair shares out work between parties, so that one with much to do does not hold up one with little.
//
// A [Queue] takes turns between the parties that wait. A [Pacer] slows a party's heavy work down while another party is active.
package fair

import (
	"context"
	"slices"
	"sync"
)

// AnyNumber is the number of slots of a queue that limits only each party.
const AnyNumber = 1 << 30

// Queue has some slots, and gives each one that comes free to the party whose turn it is.
type Queue struct {
	perParty int

	mu   sync.Mutex
	free int
	held map[string]int
	// waiting has each party's callers in the order of their coming. turns has those parties in the order of their turns.
	waiting map[string][]chan struct{}
	turns   []string
}

// NewQueue returns a queue with so many slots, of which one party holds at most perParty.
func NewQueue(slots, perParty int) *Queue {
	return &Queue{perParty: perParty, free: slots, held: map[string]int{}, waiting: map[string][]chan struct{}{}}
}

// Enter waits for a slot, or until ctx ends. The caller must call leave once.
func (q *Queue) Enter(ctx context.Context, party string) (leave func(), _ error) {
	leave = func() { q.leave(party) }
	admitted := make(chan struct{})
	q.mu.Lock()
	if len(q.waiting[party]) == 0 {
		q.turns = append(q.turns, party)
	}
	q.waiting[party] = append(q.waiting[party], admitted)
	q.admit()
	q.mu.Unlock()

	select {
	case <-admitted:
		return leave, nil
	case <-ctx.Done():
	}
	if wasWaiting := q.giveUp(party, admitted); !wasWaiting {
		leave()
	}
	return nil, context.Cause(ctx)
}

func (q *Queue) giveUp(party string, admitted chan struct{}) (wasWaiting bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting[party], admitted)
	if i >= 0 {
		q.waiting[party] = slices.Delete(q.waiting[party], i, i+1)
		q.sendToBack(party)
	}
	return i >= 0
}

func (q *Queue) leave(party string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.free++
	q.held[party]--
	if q.held[party] == 0 {
		delete(q.held, party)
	}
	q.sendToBack(party) // behind whoever has come while it held the slot
	q.admit()
}

// admit gives out the free slots.
func (q *Queue) admit() {
	for q.free > 0 {
		i := slices.IndexFunc(q.turns, func(party string) bool { return q.held[party] < q.perParty })
		if i < 0 {
			return
		}
		party := q.turns[i]
		q.free--
		q.held[party]++
		close(q.waiting[party][0])
		q.waiting[party] = q.waiting[party][1:]
		q.sendToBack(party)
	}
}

// sendToBack gives a party the last turn, or none if it has no caller left.
func (q *Queue) sendToBack(party string) {
	q.turns = slices.DeleteFunc(q.turns, func(other string) bool { return other == party })
	if len(q.waiting[party]) > 0 {
		q.turns = append(q.turns, party)
	} else {
		delete(q.waiting, party)
	}
}
