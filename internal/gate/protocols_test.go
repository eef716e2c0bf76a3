//go:build linux || darwin

package gate_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	gliderssh "github.com/gliderlabs/ssh"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func TestGitAndKubernetesRequestsAreDescribedToPolicy(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Grant("repos, type: git, url: 'https://web.example.com/team', secret: {value: sesame}",
			"cluster, type: kubernetes, url: 'https://api.example.com', secret: {value: sesame}")
		s.Policy("connector", `deny contains {"code": "not_that"} if input.git.repository == "team/closed"
deny contains {"code": "no_secrets"} if input.kubernetes.resource == "secrets"`)
		ses := drive.Open(t, s.Client, "default")

		fetch := func(repository string) string {
			return "curl -f 'https://web.example.com/" + repository + ".git/info/refs?service=git-upload-pack'"
		}
		ses.Sh(fetch("team/open"))
		expect.Contains(t, w.Requests.Take(), base64.StdEncoding.EncodeToString([]byte("x-access-token:sesame")))
		ses.Blocked("not_that", fetch("team/closed")+"; false")

		expect.Contains(t, ses.Sh("cat $KUBECONFIG"), "https://api.example.com", ses.Sh("echo $CLUSTER_TOKEN"))
		const get = `curl -f -H "Authorization: Bearer $CLUSTER_TOKEN" https://api.example.com/api/v1/namespaces/shop/`
		ses.Sh(get + "pods")
		expect.Equal(t, "what the cluster saw", w.Requests.Take(),
			"HTTP/2.0 GET api.example.com/api/v1/namespaces/shop/pods Bearer sesame")
		ses.Blocked("no_secrets", get+"secrets")
		ses.Blocked(client.CodeProtocolNotAllowed, get+"pods -H Impersonate-User:root")
		expect.Equal(t, "refused requests that arrived", w.Requests.Take(), "")
	})
}

func TestAGitHostGetsTheUserThatItWants(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Network.Name("bitbucket.org", "203.0.113.10")
		s.Network.Name("gitlab.com", "203.0.113.10")
		ses := drive.Open(t, s.Client, "default")
		for _, c := range []struct{ url, token, user string }{
			{"bitbucket.org", "ATCTT-sesame", "x-token-auth"},
			{"bitbucket.org", "ATATT-sesame", "x-bitbucket-api-token-auth"},
			{"member-1@bitbucket.org", "ATATT-sesame", "member-1"},
			{"gitlab.com", "sesame", "oauth2"},
			{"web.example.com", "ATATT-sesame", "x-access-token"},
		} {
			s.Grant("repos, type: git, url: 'http://" + c.url + "/team', secret: {value: " + c.token + "}")
			ses.Sh(`curl -f "$REPOS_URL/app.git/info/refs?service=git-upload-pack"`)
			expect.Contains(t, w.Requests.Take(), "Basic "+base64.StdEncoding.EncodeToString([]byte(c.user+":"+c.token)))
		}
	})
}

func TestAGitHostThatRejectsTheLoginIsReportedWithTheUser(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		server := &http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
			rw.WriteHeader(http.StatusUnauthorized)
		})}
		listener := w.Listen("203.0.113.10:3000")
		go func() { _ = server.Serve(listener) }() // until the test ends
		s.Grant("repos, type: git, url: 'http://web.example.com:3000', secret: {value: sesame}")
		ses := drive.Open(t, s.Client, "default")
		e := ses.Exec(client.ExecRequest{Command: `curl -i "$REPOS_URL/app.git/info/refs?service=git-upload-pack"`})
		expect.Contains(t, e.Stdout, "401 Unauthorized")
		expect.Contains(t, fmt.Sprint(e.Outages), "the user x-access-token", "http://USER@web.example.com")
	})
}

// newKey returns an SSH key, and its private half in PEM.
func newKey(t *testing.T) (ssh.Signer, string) {
	t.Helper()
	_, private, _ := ed25519.GenerateKey(nil) // the system's source does not fail
	block := expect.Got(ssh.MarshalPrivateKey(private, ""))(t)
	return expect.Got(ssh.NewSignerFromKey(private))(t), string(pem.EncodeToMemory(block))
}

// sshClient is the program ssh USER COMMAND. It has no key, and trusts the host key that the runner was given.
func sshClient(p *inprocess.Process) error {
	_, _, gateKey, _, _, err := ssh.ParseKnownHosts([]byte(p.Machine.Read(layout.Run + "/known_hosts")))
	if err != nil {
		return err
	}
	conn, err := p.Dial("ssh.example.com:22")
	if err != nil {
		return err
	}
	defer conn.Close()
	login := &ssh.ClientConfig{User: p.Args[1], HostKeyCallback: ssh.FixedHostKey(gateKey)}
	link, channels, requests, err := ssh.NewClientConn(conn, "ssh.example.com:22", login)
	if err != nil {
		return err
	}
	remote, err := ssh.NewClient(link, channels, requests).NewSession()
	if err != nil {
		return err
	}
	remote.Stdout = p.Stdout
	return remote.Run(p.Args[2])
}

func TestAnSSHConnectorLogsInWithItsKeyAndChecksEachCommand(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		hostKey, _ := newKey(t)
		userKey, userPEM := newKey(t)
		server := &gliderssh.Server{
			HostSigners: []gliderssh.Signer{hostKey},
			PublicKeyHandler: func(_ gliderssh.Context, key gliderssh.PublicKey) bool {
				return gliderssh.KeysEqual(key, userKey.PublicKey())
			},
			Handler: func(call gliderssh.Session) { fmt.Fprint(call, call.User(), " ran ", call.RawCommand()) },
		}
		listener := w.Listen("203.0.113.12:22")
		go func() { _ = server.Serve(listener) }() // until the test ends
		grant := func(hostKey ssh.Signer) {
			s.Grant(fmt.Sprintf("builder, type: ssh, url: 'ssh://ci@ssh.example.com', hostKey: %q, secret: {value: %q}",
				ssh.MarshalAuthorizedKey(hostKey.PublicKey()), userPEM))
		}
		grant(hostKey)
		s.Policy("connector", `deny contains {"code": "no_uptime"} if input.ssh.command == "uptime"`)
		s.Engine.Install("login", sshClient)
		ses := drive.Open(t, s.Client, "default")
		expect.Equal(t, "a command", ses.Sh("login ci build"), "ci ran build")
		ses.Blocked("no_uptime", "login ci uptime")
		ses.Blocked(client.CodeWrongLogin, "login other build")
		grant(userKey)
		expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, "login ci build"), "host key mismatch")
	})
}

// servePostgres stands in for the start of PostgreSQL's protocol. It takes the password sesame.
func servePostgres(conn net.Conn, logins *drive.Journal) {
	defer conn.Close()
	backend := pgproto3.NewBackend(conn, conn)
	first, _ := backend.ReceiveStartupMessage()
	startup, isStartup := first.(*pgproto3.StartupMessage)
	if !isStartup {
		return
	}
	backend.Send(&pgproto3.AuthenticationCleartextPassword{})
	_ = backend.Flush() // the next read sees the same failure
	answer, _ := backend.Receive()
	if password, isPassword := answer.(*pgproto3.PasswordMessage); !isPassword || password.Password != "sesame" {
		return
	}
	logins.Add("%s %s", startup.Parameters["user"], startup.Parameters["database"])
	backend.Send(&pgproto3.AuthenticationOk{})
	backend.Send(&pgproto3.BackendKeyData{ProcessID: 1, SecretKey: []byte("abcd")})
	backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	_ = backend.Flush()
	_, _ = backend.Receive() // until the client leaves
}

// postgresClient logs in as the variables of PostgreSQL's own clients say.
func postgresClient(p *inprocess.Process) error {
	cfg, err := pgconn.ParseConfig(fmt.Sprintf("host=%s port=%s user=%s password=%s dbname=%s sslmode=disable",
		p.Env["PGHOST"], p.Env["PGPORT"], p.Env["PGUSER"], p.Env["PGPASSWORD"], p.Env["PGDATABASE"]))
	if err != nil {
		return err
	}
	return logInToPostgres(p, cfg)
}

// logInToPostgres connects from a sandbox, and hangs up.
func logInToPostgres(p *inprocess.Process, cfg *pgconn.Config) error {
	cfg.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	cfg.DialFunc = func(_ context.Context, _, address string) (net.Conn, error) { return p.Dial(address) }
	conn, err := pgconn.ConnectConfig(p.Context(), cfg)
	if err != nil {
		return err
	}
	return conn.Close(p.Context())
}

// serveWithPostgres starts a broker whose sessions have a connector to a database, and returns that server's logins.
func serveWithPostgres(t *testing.T) (*inprocess.Broker, *drive.Journal) {
	t.Helper()
	s, w := inprocess.ServeWorld(t)
	logins := new(drive.Journal)
	listener := w.Listen("10.20.0.7:5432")
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go servePostgres(conn, logins)
		}
	}()
	s.Declare("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")
	s.Grant("pg, type: postgres, url: 'postgres://app@db.corp.example/shop?sslmode=disable', secret: {value: sesame}")
	return s, logins
}

func TestADatabaseLoginNeedsThePlaceholderAndCanWaitForAPerson(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, logins := serveWithPostgres(t)
		s.Engine.Install("login", postgresClient)
		ses := drive.Open(t, s.Client, "default")
		ses.Sh("login")
		expect.Equal(t, "logins", logins.Take(), "app shop")
		ses.Blocked(client.CodeWrongLogin, "PGPASSWORD=guess login")
		ses.Blocked(client.CodeWrongLogin, "PGUSER=postgres login")
		ses.Blocked("other_database", "PGDATABASE=payroll login")

		s.Policy("connector", `ask contains {"code": "shop", "message": "Ask."} if input.database.name == "shop"`)
		id := ses.Exec(client.ExecRequest{Command: "login", Detach: true}).ID
		time.Sleep(time.Second)
		questions := expect.Got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
		if len(questions) != 1 {
			t.Fatalf("there are %d questions, and the login is %+v", len(questions), ses.Status(id))
		}
		expect.Equal(t, "logins meanwhile", logins.Take(), "")
		expect.Got(s.Approve(t.Context(), questions[0].ID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(id), client.EndExited, 0)
		expect.Equal(t, "logins then", logins.Take(), "app shop")
	})
}
