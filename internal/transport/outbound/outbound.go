// Package outbound holds what the broker's own calls to other services share: keys that are read
// afresh for each call, and a proxy for each address.
package outbound

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/lib/textfile"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// Key says where a secret is. One field is set, or none if no key is needed.
type Key struct {
	File string `json:"file"`
	Env  string `json:"env"`
}

// Settle checks a key's settings, and takes a relative file from dir.
func (k *Key) Settle(dir string) error {
	if k.File != "" && k.Env != "" {
		return errors.New("give a file or a variable, not both")
	}
	if k.File != "" && !filepath.IsAbs(k.File) {
		k.File = filepath.Join(dir, k.File)
	}
	return nil
}

// Read returns the secret as it is now.
func (k Key) Read() (string, error) {
	text := os.Getenv(k.Env)
	from := "the variable " + k.Env
	if k == (Key{}) {
		return "", nil
	}
	if k.File != "" {
		content, err := tree.ReadFile(k.File, 16<<10)
		if err != nil {
			return "", err
		}
		text = string(content)
		from = k.File
	}
	text = strings.TrimSpace(string(textfile.Decode([]byte(text))))
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s is empty, or holds more than a key", from)
	}
	return text, nil
}

// Address is a URL, and the proxy through which to reach it.
type Address struct {
	URL string `json:"url"`
	// Proxy is empty for a direct connection, whatever the environment says.
	Proxy string `json:"proxy"`
}

// Check returns what is wrong with an address. It quotes nothing, as a URL may hold a password.
func (a Address) Check() error {
	if u, err := url.Parse(a.URL); err != nil || u.Host == "" || u.User != nil ||
		(u.Scheme != "https" && u.Scheme != "http") {
		return errors.New("url is like https://api.example.com, with no login in it")
	}
	if u, err := url.Parse(a.Proxy); a.Proxy != "" &&
		(err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme)) {
		return errors.New("proxy is like http://proxy.example.com:3128 or socks5://127.0.0.1:1080")
	}
	return nil
}

// ErrProxyRefused wraps a proxy's refusal to connect.
var ErrProxyRefused = errors.New("it refused to connect")

// Clients holds a client for each proxy. The zero value is ready.
type Clients struct {
	mu      sync.Mutex
	byProxy map[string]*http.Client
}

// For returns the client for a checked address. It follows no redirect, which would take the key along.
func (c *Clients) For(a Address) *http.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byProxy[a.Proxy] == nil {
		transport := &http.Transport{ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute}
		if proxy, err := url.Parse(a.Proxy); a.Proxy != "" && err == nil {
			transport.Proxy = http.ProxyURL(proxy)
		}
		transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
			if answer.StatusCode != http.StatusOK {
				return fmt.Errorf("%w, with HTTP %d", ErrProxyRefused, answer.StatusCode)
			}
			return nil
		}
		if c.byProxy == nil {
			c.byProxy = map[string]*http.Client{}
		}
		c.byProxy[a.Proxy] = &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	}
	return c.byProxy[a.Proxy]
}

// StatusError is an answer that does not accept a body.
type StatusError int

func (s StatusError) Error() string { return fmt.Sprintf("it answered HTTP %d", int(s)) }

// Post sends a body, and fails unless it is accepted. Errors leave out the URL, whose path may be a secret.
func (c *Clients) Post(ctx context.Context, to Address, header http.Header, body []byte, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = header
	resp, err := c.For(to).Do(req)
	if wrapped, failed := errors.AsType[*url.Error](err); failed {
		return wrapped.Err
	}
	_ = resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return StatusError(resp.StatusCode)
	}
	return nil
}

// Close closes the idle connections.
func (c *Clients) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range c.byProxy {
		client.CloseIdleConnections()
	}
}
