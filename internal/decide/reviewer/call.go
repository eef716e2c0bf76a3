package reviewer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

const (
	attempts    = 3
	firstWait   = 400 * time.Millisecond
	longestWait = 2 * firstWait
	maxAnswer   = 1 << 20
	tooLong     = "too_long"
)

// failure is why an attempt gave no answer.
type failure struct {
	kind, detail string
	// retryable says that another attempt may work.
	retryable bool
	// retryAfter is how long the server asks us to wait, or zero if it did not say.
	retryAfter time.Duration
}

// queuedAttempt is an attempt at one endpoint that has yet to be made.
type queuedAttempt struct {
	Endpoint
	// failures counts the earlier attempts at the endpoint.
	failures  int
	delays    *backoff.Backoff
	notBefore time.Time
}

// ask goes down the list of endpoints, and only then tries again those that may have recovered.
func (p *Panel) ask(ctx context.Context, s Settings, st stage, m Matter) client.Opinion {
	began := time.Now()
	deadline := began.Add(attempts * time.Duration(s.Timeout))
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	var queue []queuedAttempt
	for _, e := range st.endpoints {
		queue = append(queue, queuedAttempt{Endpoint: e, delays: backoff.New(firstWait, longestWait)})
	}
	opinion := client.Opinion{Stage: st.name}
	for ; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		backoff.Sleep(ctx, time.Until(next.notBefore))
		if ctx.Err() != nil && len(opinion.Failures) > 0 {
			break
		}
		f := p.attempt(ctx, s, st, next.Endpoint, m, &opinion)
		if f == nil {
			break
		}
		opinion.Failures = append(opinion.Failures, client.EndpointTest{
			Stage:    st.name,
			Endpoint: next.URL,
			Failure:  f.kind,
			Detail:   f.detail,
		})
		next.failures++
		next.notBefore = time.Now().Add(cmp.Or(f.retryAfter, next.delays.Next()))
		if f.retryable && next.failures < attempts && next.notBefore.Before(deadline) {
			queue = append(queue, next)
		}
	}
	opinion.Micros = time.Since(began).Microseconds()
	return opinion
}

// attempt makes one call, and fills in the opinion if that works.
func (p *Panel) attempt(ctx context.Context, s Settings, st stage, e Endpoint, m Matter, o *client.Opinion) *failure {
	key, err := e.Key.Read()
	if err != nil {
		return &failure{kind: "no_key", detail: "there is no key: " + err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(s.Timeout))
	defer cancel()
	resp, body, err := p.post(ctx, st, e, key, m) //nolint:bodyclose // post has read and closed it.
	if err != nil {
		return unreachable(e, err)
	}
	if resp.StatusCode != http.StatusOK {
		if key != "" {
			body = bytes.ReplaceAll(body, []byte(key), []byte("[redacted]"))
		}
		return refused(resp, body)
	}
	answer := *o
	answer.Endpoint = e.URL
	answer.Model = e.Model
	if err := st.decode(body, &answer); err != nil {
		return &failure{kind: "malformed", detail: err.Error()}
	}
	*o = answer
	return nil
}

func (p *Panel) post(ctx context.Context, st stage, e Endpoint, key string, m Matter) (*http.Response, []byte, error) {
	body, err := st.encode(e.Model, m)
	if err != nil {
		return nil, nil, err
	}
	base, err := url.Parse(e.URL)
	if err != nil {
		return nil, nil, err
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), st.path) + st.path
	base.RawPath = ""
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, base.String(), bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := p.For(e.Address).Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	return resp, body, err
}

func unreachable(e Endpoint, err error) *failure {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, outbound.ErrProxyRefused),
		op != nil && (op.Op == "proxyconnect" || strings.HasPrefix(op.Op, "socks")):
		proxy, _ := url.Parse(e.Proxy)
		return &failure{
			kind:      "dead_proxy",
			detail:    fmt.Sprintf("the proxy %s does not work: %v", proxy.Host, err),
			retryable: true,
		}
	case errors.Is(err, context.DeadlineExceeded):
		return &failure{kind: "timeout", detail: "it did not answer in time", retryable: true}
	}
	return &failure{kind: "unreachable", detail: "it cannot be reached: " + err.Error(), retryable: true}
}

func refused(resp *http.Response, body []byte) *failure {
	f := &failure{kind: "rejected"}
	status := resp.StatusCode
	meaning := "it refused the request"
	switch {
	case status == http.StatusUnavailableForLegalReasons:
		f.kind = "region_blocked"
		meaning = "it is blocked in this region, and needs a proxy"
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		f.kind = "bad_key"
		meaning = "it refused the key"
	case status == http.StatusProxyAuthRequired:
		f.kind = "dead_proxy"
		meaning = "the proxy refused its login"
	case status == http.StatusTooManyRequests:
		f.kind = "rate_limited"
		f.retryable = true
		meaning = "it gets too many requests"
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		f.kind = "server_error"
		f.retryable = true
		meaning = "it is overloaded or has failed"
	case status == http.StatusRequestEntityTooLarge || bytes.Contains(body, []byte("max_tokens_exceeded")) ||
		bytes.Contains(body, []byte("context_length_exceeded")):
		f.kind = tooLong
		meaning = "the command is too long for it"
	}
	said := strings.Join(strings.Fields(redact.Command(plain.Cut(string(body), 200))), " ")
	f.detail = strings.TrimSuffix(fmt.Sprintf("%s, HTTP %d: %s", meaning, status, said), ": ")
	if n, err := strconv.ParseFloat(resp.Header.Get("Retry-After-Ms"), 64); err == nil && n >= 0 {
		f.retryAfter = time.Duration(min(n, 1e9)*float64(time.Millisecond)) + 1
	} else if n, err := strconv.ParseFloat(resp.Header.Get("Retry-After"), 64); err == nil && n >= 0 {
		f.retryAfter = time.Duration(min(n, 1e6)*float64(time.Second)) + 1
	} else if at, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
		f.retryAfter = max(time.Until(at), 1)
	}
	return f
}
