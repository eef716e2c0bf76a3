// Package mint fetches and keeps the short-lived tokens of connectors: by OAuth's client credentials, or as a GitHub App.
package mint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/connector"
)

const (
	maxKept     = 4096
	fetchWithin = 20 * time.Second
	// assumedLife is that of a token whose server does not say.
	assumedLife = 10 * time.Minute
	// retryAfter is how long a failure or a rejected token stands, so that a loop in a sandbox cannot flood the server.
	retryAfter = 5 * time.Second
)

// Mint holds tokens in memory only. All sessions that have a connector share its token.
type Mint struct {
	kept     *lru.Cache[string, outcome]
	fetching singleflight.Group
}

type outcome struct {
	token string
	// earlier is the token before it, which may still be good.
	earlier            string
	failure            error
	fetchedAt, renewAt time.Time
}

// New returns a mint with no tokens.
func New() *Mint {
	kept, _ := lru.New[string, outcome](maxKept) // which fails only for a size below 1
	return &Mint{kept: kept}
}

func keyOf(c client.Connector, secret string) string {
	text, _ := json.Marshal(c)
	return fmt.Sprintf("%x", sha256.Sum256(append(text, secret...)))
}

// Token returns a connector's token, and fetches one through transport if it must. Its errors quote no secret.
func (m *Mint) Token(ctx context.Context, c client.Connector, secret string, transport http.RoundTripper) (string, error) {
	key := keyOf(c, secret)
	if kept, found := m.kept.Get(key); found && time.Now().Before(kept.renewAt) {
		return kept.token, kept.failure
	}
	fetched := m.fetching.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchWithin) // others may be waiting for it
		defer cancel()
		o := fetch(ctx, c, secret, transport)
		before, _ := m.kept.Get(key)
		o.earlier = cmp.Or(before.token, before.earlier)
		m.kept.Add(key, o)
		return o.token, o.failure
	})
	select {
	case result := <-fetched:
		token, _ := result.Val.(string)
		return token, result.Err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// Recent returns the tokens that a connector has had of late.
func (m *Mint) Recent(c client.Connector, secret string) []string {
	kept, _ := m.kept.Get(keyOf(c, secret))
	return strings.Fields(kept.token + " " + kept.earlier)
}

// Rejected says that a server has turned a token down, so that the next request gets a new one.
func (m *Mint) Rejected(c client.Connector, secret, token string) {
	key := keyOf(c, secret)
	if kept, _ := m.kept.Get(key); kept.token == token {
		kept.renewAt = kept.fetchedAt.Add(min(retryAfter, kept.renewAt.Sub(kept.fetchedAt)))
		m.kept.Add(key, kept)
	}
}

func fetch(ctx context.Context, c client.Connector, secret string, transport http.RoundTripper) outcome {
	// A redirect would take the secret along.
	web := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	from := fromOAuth
	if c.GitHubApp != nil {
		from = fromGitHub
	}
	now := time.Now()
	token, err := from(ctx, web, c, secret)
	if err == nil && !tokenText.MatchString(token.AccessToken) {
		err = errNoToken
	}
	if err != nil {
		return outcome{failure: withoutAnswer(err), fetchedAt: now, renewAt: time.Now().Add(retryAfter)}
	}
	life := cmp.Or(token.Expiry, now.Add(assumedLife)).Sub(now)
	return outcome{token: token.AccessToken, fetchedAt: now, renewAt: now.Add(max(life-min(life/2, 5*time.Minute), time.Second))}
}

var (
	tokenText  = regexp.MustCompile(`^[!-~]+$`)
	errNoToken = errors.New("its answer holds no token")
	// oauthErrors matches the codes of RFC 6749. Anything else in an answer could be an echo of the secret.
	oauthErrors = regexp.MustCompile(`^(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)$`)
)

func withoutAnswer(err error) error {
	if refusal, isRefusal := errors.AsType[*oauth2.RetrieveError](err); isRefusal {
		return fmt.Errorf("it answered HTTP %d %s", refusal.Response.StatusCode, oauthErrors.FindString(refusal.ErrorCode))
	}
	if unreached, isUnreached := errors.AsType[*url.Error](err); isUnreached {
		said, _, _ := strings.Cut(unreached.Err.Error(), `"`)
		return errors.New(said)
	}
	return errNoToken
}

func fromOAuth(ctx context.Context, web *http.Client, c client.Connector, secret string) (*oauth2.Token, error) {
	config := clientcredentials.Config{
		ClientID: c.OAuth.ClientID, ClientSecret: secret, TokenURL: c.OAuth.TokenURL, Scopes: c.OAuth.Scopes,
	}
	if c.OAuth.Audience != "" {
		config.EndpointParams = url.Values{"audience": {c.OAuth.Audience}}
	}
	return config.Token(context.WithValue(ctx, oauth2.HTTPClient, web))
}

func fromGitHub(ctx context.Context, web *http.Client, c client.Connector, secret string) (*oauth2.Token, error) {
	proof, err := signAsApp(c.GitHubApp.AppID, secret)
	if err != nil {
		return nil, err
	}
	body, _ := json.Marshal(struct {
		Repositories []string `json:"repositories,omitempty"`
	}{c.GitHubApp.Repositories})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, connector.TokenURL(c), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+proof)
	req.Header.Set("Accept", "application/vnd.github+json")
	req.Header.Set("Content-Type", "application/json")
	res, err := web.Do(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusCreated {
		return nil, &oauth2.RetrieveError{Response: res}
	}
	var answer struct {
		Token     string    `json:"token"`
		ExpiresAt time.Time `json:"expires_at"`
	}
	const maxAnswer = 8 << 20 // it describes each repository
	err = json.NewDecoder(io.LimitReader(res.Body, maxAnswer)).Decode(&answer)
	return &oauth2.Token{AccessToken: answer.Token, Expiry: answer.ExpiresAt}, err
}

// signAsApp returns the JWT by which GitHub knows an app. It may last ten minutes, and allows for a clock that is off.
func signAsApp(appID int64, secret string) (string, error) {
	key, err := connector.AppKey(secret)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(jwt.Claims{
		Issuer:   strconv.FormatInt(appID, 10),
		IssuedAt: jwt.NewNumericDate(time.Now().Add(-time.Minute)),
		Expiry:   jwt.NewNumericDate(time.Now().Add(5 * time.Minute)),
	}).Serialize()
}
