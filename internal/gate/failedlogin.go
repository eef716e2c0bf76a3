package gate

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// maxBodyStart is as much of a body as is searched for a placeholder.
const maxBodyStart = 16 << 10

// bodyStart is a request's body that keeps its first bytes. The transport may still read it when the answer has come.
type bodyStart struct {
	io.ReadCloser
	mu   sync.Mutex
	kept []byte
}

func (b *bodyStart) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept = append(b.kept, p[:min(n, maxBodyStart-len(b.kept))]...)
	return n, err
}

func (b *bodyStart) holds(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Contains(b.kept, []byte(text))
}

func (e *exchange) keepBodyStart(out *http.Request) {
	if len(e.eligible) > len(e.uses) && out.ContentLength != 0 {
		e.bodyStart = &bodyStart{ReadCloser: out.Body}
		out.Body = e.bodyStart
	}
}

// explainFailedLogin tells the exec's result what the gate knows of why a server has refused a request. The client gets the
// server's own answer.
func (e *exchange) explainFailedLogin(status int) {
	if status == http.StatusUnauthorized {
		for _, tell := range e.onUnauthorized {
			tell()
		}
	}
	// A wrong key in a path gives 404.
	if !slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, status) {
		return
	}
	for _, g := range e.eligible {
		isUsed := slices.ContainsFunc(e.uses, func(use secretUse) bool { return use.grant.Ref == g.Ref })
		if place := e.placeOf(e.session.placeholder(g)); place != "" && !isUsed {
			_ = e.report(fault.New(client.CodePlaceholderNotReplaced,
				"the server answered %d, and the placeholder of the connector %s stood in %s, where the gate does not replace it",
				status, g.Name, place))
		}
	}
}

// placeOf says where in the request a placeholder is, or returns "".
func (e *exchange) placeOf(placeholder string) string {
	switch headers := headersHolding(e.in.Header, placeholder); {
	case strings.Contains(e.in.URL.RawQuery, placeholder):
		return "the query"
	case strings.Contains(e.path, placeholder):
		return "the path"
	case e.bodyStart != nil && e.bodyStart.holds(placeholder):
		return "the body"
	case len(headers) > 0:
		return "the header " + headers[0]
	}
	return ""
}
