package httplimit

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// workPerByte is about how long it takes to parse, review and audit one byte of a request.
const workPerByte = 100 * time.Nanosecond

// Gathered returns the same bytes as body, for a handler that reads them all into memory. Only a few large bodies are read at
// once, and only some of those for one org. They are also heavy work, which rests while other orgs are active.
func Gathered(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	e := exchangeOf(ctx)
	if e == nil {
		return body
	}
	return &gathered{ReadCloser: body, ctx: ctx, exchange: e}
}

type gathered struct {
	io.ReadCloser
	ctx      context.Context //nolint:containedctx // It is the request's.
	exchange *exchange
	read     int
	// leave is nil until the body has turned out to be large. org is known from then on.
	leave func()
	org   string
}

func (g *gathered) Read(p []byte) (int, error) {
	if g.read >= light/2 && g.leave == nil {
		if err := g.awaitTurn(); err != nil {
			return 0, err
		}
	}
	if g.leave == nil {
		p = p[:min(len(p), light/2)]
	}
	n, err := g.ReadCloser.Read(p)
	g.read += n
	if g.leave == nil {
		return n, err
	}
	pacer := g.exchange.shares.pacer
	pacer.Worked(g.org, time.Duration(n)*workPerByte)
	if err != nil {
		_ = pacer.Rest(g.ctx, g.org) // if the request has ended, its handler finds that out
		g.leave()
	}
	return n, err
}

func (g *gathered) awaitTurn() error {
	g.org = g.exchange.party()
	waiting, cancel := context.WithTimeout(g.ctx, SenderStall)
	defer cancel()
	leave, err := g.exchange.shares.largeBodies.Enter(waiting, g.org)
	if err != nil {
		return fault.New(client.CodeUnavailable, "too many large requests are being sent at once")
	}
	g.leave = sync.OnceFunc(leave)
	context.AfterFunc(g.ctx, g.leave) // for a body that is not read to its end
	return nil
}
