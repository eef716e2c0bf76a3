package httplimit

import (
	"context"
	"io"
	"time"

	"github.com/remit-exec/remit/internal/domain/fault"
)

const (
	// smallBody is how much of a body is read without a slot.
	smallBody = 32 << 10
	// workPerByte is about how long it takes to parse, review and audit one byte of a request. That work cannot be timed, since
	// waits for a runner or a person are mixed in with it.
	workPerByte = 100 * time.Nanosecond
)

// LimitLargeBody returns the same bytes as body, for a handler that reads them all into memory. Only a few large bodies are read
// at once, each within [SenderStall]. They are also heavy work, which rests while other orgs are active.
func LimitLargeBody(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	e := exchangeOf(ctx)
	if e == nil {
		return body
	}
	return &largeBody{ReadCloser: body, ctx: ctx, exchange: e}
}

type largeBody struct {
	io.ReadCloser
	ctx      context.Context //nolint:containedctx // It is the request's.
	exchange *exchange
	read     int
	// leave is nil until the body has turned out to be large, and has a slot. org and due are known from then on.
	leave func()
	org   string
	due   time.Time
}

func (b *largeBody) Read(p []byte) (int, error) {
	if b.read < smallBody {
		n, err := b.ReadCloser.Read(p[:min(len(p), smallBody)])
		b.read += n
		return n, err
	}
	if b.leave == nil {
		if err := b.awaitSlot(); err != nil {
			return 0, err
		}
	}
	if time.Now().After(b.due) {
		return 0, fault.Invalid("the request's body did not arrive within a minute")
	}
	n, err := b.ReadCloser.Read(p)
	pacer := b.exchange.shares.pacer
	pacer.Worked(b.org, time.Duration(n)*workPerByte)
	if err != nil {
		_ = pacer.Rest(b.ctx, b.org) // if the request has ended, its handler finds that out
		b.leave()
	}
	return n, err
}

func (b *largeBody) awaitSlot() error {
	b.org = b.exchange.currentOrg()
	waiting, cancel := context.WithTimeout(b.ctx, waitLimit)
	defer cancel()
	leave, err := b.exchange.shares.answers.awaitRoom(waiting, b.org) // since its answer may quote it
	if err != nil {
		return err
	}
	leave()
	leave, err = b.exchange.shares.largeBodies.Enter(waiting, b.org)
	if err != nil {
		return errNoRoom()
	}
	b.due = time.Now().Add(SenderStall)
	b.leave = endingWithin(SenderStall, leave)
	context.AfterFunc(b.ctx, b.leave) // for a body that is not read to its end
	return nil
}
