//go:build linux || darwin

package gate_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// serveTLS starts a server of the test's own, on port 9000 of every host of the world.
func serveTLS(w *inprocess.World, config *tls.Config, handler http.HandlerFunc) {
	listener := tls.NewListener(w.Listen("0.0.0.0:9000"), config)
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
}

func expectNoSecret(t *testing.T, s *inprocess.Broker, printed string) {
	t.Helper()
	expect.Equal(t, "a secret was shown", strings.Contains(printed+s.Export()+s.Log(), "sesame"), false)
}

func TestOAuthTokensAreFetchedKeptAndRenewedInTheBroker(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		var minted atomic.Int32
		serveTLS(w, w.TLS, func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Type", "application/json")
			id, secret, _ := r.BasicAuth()
			if id != "bot" || secret != "sesame" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "a b" {
				rw.WriteHeader(http.StatusUnauthorized)
				fmt.Fprintf(rw, `{"error": "invalid_client", "error_description": %q}`, secret+r.FormValue("client_secret"))
				return
			}
			fmt.Fprintf(rw, `{"access_token": "sesame-minted-%d", "token_type": "Bearer", "expires_in": 600}`, minted.Add(1))
		})
		connector := func(host, secret string) string {
			return "api, type: http, url: 'https://api.example.com', secret: {value: " + secret + "}, " +
				"oauth: {tokenUrl: 'https://" + host + ":9000/token', clientId: bot, scopes: [a, b]}"
		}
		s.Grant(connector("web.example.com", "sesame"))
		ses := drive.Open(t, s.Client, "default")
		printed := ses.Sh(callAPI + "$API_URL/echo $API_URL/echo")
		expect.Equal(t, "what the server saw", strings.Count(w.Requests.Take(), "Bearer sesame-minted-1"), 2)
		time.Sleep(6 * time.Minute)
		printed += ses.Sh(callAPI + "$API_URL/echo")
		expect.Contains(t, w.Requests.Take(), "Bearer sesame-minted-2")

		s.Grant(connector("web.example.com", "sesame-wrong"))
		printed += ses.Outage(client.CodeUpstreamFailed, callAPI+"--fail-with-body $API_URL")
		expect.Contains(t, printed, "got no token", "HTTP 401 invalid_client")
		s.Host.Dials.Take()
		s.Grant(connector("wiki.corp.example", "sesame"))
		expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, callAPI+"$API_URL"), "outside the privateRanges")
		expect.Equal(t, "what was dialled", s.Host.Dials.Take(), "")
		expectNoSecret(t, s, printed)

		redirected := "{kind: Connector, scope: default, name: " + strings.Replace(connector("other.example.com", ""), "secret: {value: }, ", "", 1) + "}"
		expect.Contains(t, fmt.Sprint(drive.Apply(t, s.Client, redirected)), "needs the secret again")
	})
}

func TestAGitHubAppsKeyIsExchangedForAnInstallationsToken(t *testing.T) {
	key := expect.Got(rsa.GenerateKey(rand.Reader, 2048))(t)
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		serveTLS(w, w.TLS, func(rw http.ResponseWriter, r *http.Request) {
			var claims jwt.Claims
			token, err := jwt.ParseSigned(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), []jose.SignatureAlgorithm{jose.RS256})
			if err != nil || token.Claims(&key.PublicKey, &claims) != nil || claims.ValidateWithLeeway(jwt.Expected{Issuer: "12"}, 0) != nil ||
				time.Until(claims.Expiry.Time()) > 10*time.Minute || r.Method+r.URL.Path != "POST/api/v3/app/installations/34/access_tokens" ||
				drive.Text(t, r.Body) != `{"repositories":["app"]}` {
				rw.WriteHeader(http.StatusUnauthorized)
				return
			}
			rw.WriteHeader(http.StatusCreated)
			fmt.Fprintf(rw, `{"token": "ghs_sesame", "expires_at": %q}`, time.Now().Add(time.Hour).Format(time.RFC3339))
		})
		app := fmt.Sprintf("githubApp: {appId: 12, installationId: 34, apiUrl: 'https://web.example.com:9000/api/v3', repositories: [app]}, "+
			"secret: {value: %q}", keyPEM)
		s.Grant("api, type: http, url: 'https://api.example.com', "+app, "code, type: git, url: 'https://other.example.com', "+app)
		ses := drive.Open(t, s.Client, "default")
		printed := ses.Sh(callAPI + `$API_URL/echo; curl -f "$CODE_URL/team/app.git/info/refs?service=git-upload-pack"`)
		expect.Contains(t, w.Requests.Take(), "Bearer ghs_sesame", base64.StdEncoding.EncodeToString([]byte("x-access-token:ghs_sesame")))
		expectNoSecret(t, s, printed)
	})
}

func TestAClientCertificateStaysInTheBroker(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		config := w.TLS.Clone()
		config.ClientAuth = tls.RequireAnyClientCert
		serveTLS(w, config, func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.TLS.PeerCertificates[0].DNSNames[0]) })
		own := w.TLS.Certificates[0]
		secret := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate[0]})) +
			string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: expect.Got(x509.MarshalPKCS8PrivateKey(own.PrivateKey))(t)}))
		s.Grant(fmt.Sprintf("bank, type: http, url: 'https://api.example.com:9000', clientCertificate: true, methods: [GET], secret: {value: %q}", secret))
		ses := drive.Open(t, s.Client, "default")
		expect.Equal(t, "who the server took it for", ses.Sh("curl -f $BANK_URL"), "*.example.com")
		ses.Blocked("request_not_allowed", "curl -f -d x $BANK_URL")
	})
}

func TestAPlaceholderInAFormOrAPathAndASecretFromAVariable(t *testing.T) {
	expect.OK(t, os.Setenv("BOT_SECRET", "sesame:a&b\n")) //nolint:usetesting // A bubble runs in parallel, and no other test reads it.
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		var seen drive.Journal
		serveTLS(w, w.TLS, func(rw http.ResponseWriter, r *http.Request) {
			text := r.URL.Path + " " + r.PostFormValue("key")
			seen.Add("%s", text)
			if !strings.Contains(text, "sesame") {
				rw.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprint(rw, text)
		})
		const bot = "bot, type: http, url: 'https://api.example.com:9000', formField: key, pathPrefix: /bot, secret: {env: BOT_SECRET}"
		s.Grant(bot)
		ses := drive.Open(t, s.Client, "default")
		const post = "curl -f -H Content-Type:application/x-www-form-urlencoded -d "
		printed := ses.Sh(`curl -f $BOT_URL/bot$BOT_TOKEN/send; ` + post + `"a=1&key=$BOT_TOKEN" $BOT_URL/form`)
		expect.Contains(t, seen.Take(), "/botsesame:a&b/send ", "/form sesame:a&b")
		expectNoSecret(t, s, printed)

		for place, command := range map[string]string{
			"the path":  "curl -f $BOT_URL/other/$BOT_TOKEN",
			"the query": "curl -f $BOT_URL/?key=$BOT_TOKEN",
			"the body":  post + "other=$BOT_TOKEN $BOT_URL",
		} {
			refusal := ses.Fails(command).Refusals[0]
			expect.Contains(t, string(refusal.Code)+" "+refusal.Reason, "placeholder_not_replaced", "stood in "+place)
		}

		s.Declare("{kind: Member, name: owner, scope: default, role: owner}")
		stolen := "{kind: Connector, scope: default, name: " + strings.Replace(bot, "api.", "web.", 1) + "}"
		expect.Refused(t, drive.Apply(t, s.Caller("default", "owner"), stolen), client.CodeForbidden)
	})
}
