package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/service/session"
)

// An access token stands for one of Remit's tokens in one session. It needs no store, and dies with that token.
//
// The SDK signs a file's URL by itself, with a digest of the access token, and the URL does not say whose that was. So the
// broker tries each access token that it has lately seen, and those of the live sessions' openers.

const (
	signatureParameter = "signature"
	maxKnownTokens     = 16_384
	// maxSignedQuery bounds what is hashed for each of those.
	maxSignedQuery = 2 << 10
	// searchWithin bounds the wait for the one search that runs at a time, since anybody can ask for one.
	searchWithin = 10 * time.Second
)

// Openers lists who opened the sessions.
type Openers interface {
	SDKOpeners(ctx context.Context, after string, limit int) ([]session.Opener, error)
}

// Keys makes and checks access tokens.
type Keys struct {
	secret  []byte
	openers Openers
	// known holds the session's id of each access token.
	known *lru.Cache[string, string]

	searching *semaphore.Weighted
	// loadedUpTo is the id of a session that is so old that no earlier one can still be stored. searching guards it.
	loadedUpTo string
}

// NewKeys returns the keys that are signed with a secret.
func NewKeys(secret []byte, openers Openers) *Keys {
	known, _ := lru.New[string, string](maxKnownTokens) // the size is valid
	return &Keys{secret: secret, openers: openers, known: known, searching: semaphore.NewWeighted(1)}
}

func (k *Keys) sign(tokenID, sessionID string) string {
	mac := hmac.New(sha256.New, k.secret)
	fmt.Fprintf(mac, "%q %q", tokenID, sessionID)
	return fmt.Sprintf("%s.%x", tokenID, mac.Sum(nil))
}

func (k *Keys) issue(tokenID, sessionID string) (accessToken string) {
	accessToken = k.sign(tokenID, sessionID)
	k.known.Add(accessToken, sessionID)
	return accessToken
}

// check returns the id of the token that an access token stands for in a session.
func (k *Keys) check(accessToken, sessionID string) (tokenID string, _ error) {
	tokenID, _, _ = strings.Cut(accessToken, ".")
	if !hmac.Equal([]byte(accessToken), []byte(k.sign(tokenID, sessionID))) {
		return "", fault.WithHint(fault.New(client.CodeUnauthenticated, "the access token is not this sandbox's"),
			"Connect to the sandbox again.")
	}
	k.known.Add(accessToken, sessionID)
	return tokenID, nil
}

// Identify gives a request whose URL is its credential the headers of any other call into its sandbox. It must come before
// the request is routed to that session's replica.
func (k *Keys) Identify(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if r.URL.Path == uploadPath && r.Method == http.MethodPut {
			r.Header.Set(SandboxHeader, query.Get("sandbox"))
			r.Header.Set(accessTokenHeader, query.Get("token"))
		}
		if r.URL.Path == "/files" && query.Has(signatureParameter) && r.Header.Get(SandboxHeader) == "" {
			if refusal := k.identifySigned(r); refusal != nil {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(refusal.Status)
				_ = json.NewEncoder(w).Encode(refusal)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (k *Keys) identifySigned(r *http.Request) *failure {
	query := r.URL.Query()
	operation := map[string]string{http.MethodGet: "read", http.MethodPost: "write"}[r.Method]
	if text := query.Get("signature_expiration"); text != "" {
		if expiry, err := strconv.ParseInt(text, 10, 64); err != nil || expiry < time.Now().Unix() {
			return &failure{Status: http.StatusUnauthorized, Message: "signature is already expired"}
		}
	}
	// The parts that are signed have colons between them, so one must not be able to pose as the end of another.
	if operation == "" || strings.Contains(query.Get("username"), ":") || len(r.URL.RawQuery) > maxSignedQuery {
		return failureOf(errBadSignature)
	}
	accessToken, sessionID, err := k.search(r.Context(), func(accessToken string) bool {
		return hmac.Equal([]byte(signatureOf(query, operation, accessToken)), []byte(query.Get(signatureParameter)))
	})
	if err != nil {
		return failureOf(fault.From(err))
	}
	r.Header.Del("Authorization") // which could name another user than the one that was signed
	r.Header.Set(SandboxHeader, sessionID)
	r.Header.Set(accessTokenHeader, accessToken)
	return nil
}

var errBadSignature = fault.WithHint(
	fault.New(client.CodeUnauthenticated, "the signature is not that of any sandbox"), "Connect to the sandbox, and make the URL again.")

// signatureOf returns what the SDK would have signed a URL with.
func signatureOf(query url.Values, operation, accessToken string) string {
	parts := []string{query.Get("path"), operation, query.Get("username"), accessToken}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		parts = append(parts, expiry)
	}
	digest := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(digest[:])
}

func (k *Keys) search(ctx context.Context, fits func(accessToken string) bool) (accessToken, sessionID string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()
	if k.searching.Acquire(ctx, 1) != nil {
		return "", "", fault.New(client.CodeRateLimited, "too many signed URLs are being checked")
	}
	defer k.searching.Release(1)
	accessToken = k.latestThat(fits)
	if accessToken == "" {
		if err := k.loadOpeners(ctx); err != nil {
			return "", "", err
		}
		accessToken = k.latestThat(fits)
	}
	sessionID, found := k.known.Peek(accessToken)
	if !found {
		return "", "", errBadSignature
	}
	return accessToken, sessionID, nil
}

func (k *Keys) latestThat(fits func(accessToken string) bool) string {
	for _, accessToken := range slices.Backward(k.known.Keys()) {
		if fits(accessToken) {
			return accessToken
		}
	}
	return ""
}

// loadOpeners learns of the sessions that an earlier broker, or another replica, has opened.
func (k *Keys) loadOpeners(ctx context.Context) error {
	const storedWithin = time.Hour // a fork has its id before its files are copied
	openers, err := k.openers.SDKOpeners(ctx, k.loadedUpTo, maxKnownTokens/2)
	for _, opener := range slices.Backward(openers) {
		k.known.ContainsOrAdd(k.sign(opener.TokenID, opener.SessionID), opener.SessionID)
		if made, _ := ids.TimeOf(opener.SessionID); time.Since(made) > storedWithin {
			k.loadedUpTo = opener.SessionID
		}
	}
	return err
}
