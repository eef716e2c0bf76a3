package exec

import (
	"context"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/store"
)

// An exec's row can hold a command of some MB, and reading it takes several times that. So few are read at once.
const (
	maxLoads, maxLoadsOfParty = 4, 2
	// loadWaitLimit bounds the wait for a turn.
	loadWaitLimit = 20 * time.Second
)

// load reads an exec's row, when it is the party's turn.
func (s *Service) load(ctx context.Context, party, id string) (store.Exec, error) {
	waiting, cancel := context.WithTimeout(ctx, loadWaitLimit)
	defer cancel()
	leave, err := s.loads.Enter(waiting, party)
	if ctx.Err() == nil && err != nil {
		err = fault.New(client.CodeUnavailable, "too many execs are being read at once; try again")
	}
	if err != nil {
		return store.Exec{}, err
	}
	defer leave()
	return s.store.Exec(ctx, id)
}
