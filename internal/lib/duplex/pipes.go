package duplex

import "sync"

// maxPipes bounds the kernel pipes that splice(2) uses at once. Each counts 1 MiB against a limit that all of a user's
// processes share.
const maxPipes = 16

// kernelPipes is global, as that limit is.
var kernelPipes = pipeShares{held: map[string]int{}}

// pipeShares lets a party hold only as many pipes as it leaves free. A copy whose reader has stalled cannot give its pipe back,
// since that holds bytes.
type pipeShares struct {
	mu    sync.Mutex
	taken int
	held  map[string]int
}

func (p *pipeShares) take(party string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[party] >= maxPipes-p.taken {
		return false
	}
	p.held[party]++
	p.taken++
	return true
}

func (p *pipeShares) giveBack(party string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken--
	p.held[party]--
	if p.held[party] == 0 {
		delete(p.held, party)
	}
}
