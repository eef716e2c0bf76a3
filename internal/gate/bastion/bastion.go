// Package bastion is an SSH server that runs its client's commands on another, with a key that the
// client never sees. It forwards no port, agent or display, as those would be ways around the gate.
package bastion

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	loginTimeout = 30 * time.Second
	// maxSessions is OpenSSH's own default.
	maxSessions      = 10
	maxSetupRequests = 32
)

// Server serves one connection. The text of the errors of its functions is shown to the client.
type Server struct {
	HostKey ssh.Signer
	// Login decides whether the client may be this user. The link has proved who it is.
	Login func(user string) error
	// Admit decides one exec, shell or subsystem. Its release is called when that has ended. open ends if the
	// client closes the channel meanwhile.
	Admit func(open context.Context, kind, command string) (release func(), err error)
	// Upstream returns how to log in.
	Upstream func() (Upstream, error)
	Dial     func(context.Context) (net.Conn, error)
	// Failed is told why the upstream server could not be used, and returns what to show.
	Failed func(error) error

	mu       sync.Mutex
	upstream ssh.Conn
}

// Upstream is an account on a server.
type Upstream struct {
	User    string
	Key     ssh.Signer
	HostKey ssh.PublicKey
}

// Serve returns when the client has gone. The caller closes what Dial returned.
func (s *Server) Serve(ctx context.Context, client net.Conn) {
	config := &ssh.ServerConfig{
		NoClientAuth:  true,
		MaxAuthTries:  1,
		ServerVersion: "SSH-2.0-Remit",
		NoClientAuthCallback: func(c ssh.ConnMetadata) (*ssh.Permissions, error) {
			if err := s.Login(c.User()); err != nil {
				return nil, &ssh.BannerError{Err: err, Message: err.Error() + "\n"}
			}
			return &ssh.Permissions{}, nil
		},
		PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
			return nil, errors.New("no key is taken") // some method must be on offer for the banner to be sent
		},
	}
	config.AddHostKey(s.HostKey)
	timeout := time.AfterFunc(loginTimeout, func() { _ = client.Close() })
	conn, channels, requests, err := ssh.NewServerConn(client, config)
	timeout.Stop()
	if err != nil {
		return
	}
	defer conn.Close()
	go ssh.DiscardRequests(requests)
	slots := make(chan struct{}, maxSessions)
	for offer := range channels {
		if offer.ChannelType() != "session" {
			_ = offer.Reject(ssh.Prohibited, "remit: a connector runs commands, and forwards nothing")
			continue
		}
		select {
		case slots <- struct{}{}:
			go func() {
				defer func() { <-slots }()
				s.session(ctx, offer)
			}()
		default:
			_ = offer.Reject(ssh.ResourceShortage, "remit: too many sessions on one connection")
		}
	}
}

// harmlessVariable matches the variables that are forwarded. Others could make a command do more than policy saw.
var harmlessVariable = regexp.MustCompile(`^(LANG|LC_[A-Z]+|GIT_PROTOCOL|COLORTERM|NO_COLOR)$`)

// session gathers a channel's settings until it says what to run, so that the key is used only for
// what policy has allowed.
func (s *Server) session(ctx context.Context, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer func() {
		_ = channel.Close()
		ssh.DiscardRequests(requests)
	}()
	var setup []*ssh.Request
	for r := range requests {
		var command struct{ Text string }
		var variable struct{ Name, Value string }
		switch {
		case r.Type == "shell" || ((r.Type == "exec" || r.Type == "subsystem") &&
			ssh.Unmarshal(r.Payload, &command) == nil):
			_ = r.Reply(true, nil)
			if err := s.run(ctx, channel, requests, command.Text, append(setup, r)); err != nil {
				_, _ = fmt.Fprintf(channel.Stderr(), "%v\r\n", err)
				_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{255}))
			}
			return
		case len(setup) < maxSetupRequests && (r.Type == "pty-req" ||
			(r.Type == "env" && ssh.Unmarshal(r.Payload, &variable) == nil && harmlessVariable.MatchString(variable.Name))):
			setup = append(setup, r)
			_ = r.Reply(true, nil)
		default:
			_ = r.Reply(false, nil)
		}
	}
}

// run makes the requests upstream, of which the last starts the command, and joins the two channels.
func (s *Server) run(
	ctx context.Context, client ssh.Channel, later <-chan *ssh.Request, command string, setup []*ssh.Request,
) error {
	start := setup[len(setup)-1]
	open, closed := context.WithCancel(ctx)
	defer closed()
	kept := bufferRequests(later, closed)
	release, err := s.Admit(open, start.Type, command)
	setup = append(setup, kept()...)
	if err != nil {
		return err
	}
	defer release()
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	server, answers, err := conn.OpenChannel("session", nil)
	if err != nil {
		return s.Failed(err)
	}
	defer func() {
		_ = server.Close()
		ssh.DiscardRequests(answers)
	}()
	for _, r := range setup {
		if ok, err := server.SendRequest(r.Type, r == start, r.Payload); err != nil || (r == start && !ok) {
			return s.Failed(fmt.Errorf("the server refused the %s request", r.Type))
		}
	}
	inputEnded := make(chan struct{})
	go func() {
		_, _ = io.Copy(server, client)
		close(inputEnded)
		_ = server.CloseWrite()
	}()
	go func() {
		forwardRequests(server, later, forwardedFromClient...)
		_ = server.Close()
	}()
	var output sync.WaitGroup
	output.Go(func() { _, _ = io.Copy(client, server) })
	output.Go(func() { _, _ = io.Copy(client.Stderr(), server.Stderr()) })
	exited := make(chan struct{})
	go func() {
		forwardRequests(client, answers, "exit-status", "exit-signal")
		close(exited)
	}()
	output.Wait()
	awaitStatus(exited, inputEnded)
	_ = client.CloseWrite()
	<-exited
	return nil
}

// awaitStatus holds back the end of a command's output. A client closes the channel once both directions have ended, and
// the exit status can then no longer be sent. A client that still has input may be waiting for that end, so it waits less.
func awaitStatus(exited, inputEnded <-chan struct{}) {
	select {
	case <-exited:
	case <-inputEnded:
		<-exited
	case <-time.After(time.Second):
	}
}

// forwardedFromClient are the requests that a running command gets.
var forwardedFromClient = []string{"window-change", "signal", "break", "eow@openssh.com"}

// bufferRequests reads a channel's requests while a person is asked, because unread ones would stall the whole
// connection. It calls closed if the channel closes. The returned function stops the reading, and returns the last
// request of each kind that is to be forwarded.
func bufferRequests(requests <-chan *ssh.Request, closed func()) func() []*ssh.Request {
	stop := make(chan struct{})
	kept := make(chan []*ssh.Request, 1)
	go func() {
		var last []*ssh.Request
		defer func() { kept <- last }()
		for {
			select {
			case <-stop:
				return
			case r, open := <-requests:
				if !open {
					closed()
					return
				}
				passed := slices.Contains(forwardedFromClient, r.Type)
				if passed {
					last = append(slices.DeleteFunc(last, func(old *ssh.Request) bool { return old.Type == r.Type }), r)
				}
				_ = r.Reply(passed, nil)
			}
		}
	}()
	return func() []*ssh.Request {
		close(stop)
		return <-kept
	}
}

// forwardRequests sends on the requests of some types, and turns down the rest.
func forwardRequests(to ssh.Channel, requests <-chan *ssh.Request, types ...string) {
	for r := range requests {
		passed := slices.Contains(types, r.Type)
		if passed {
			_, _ = to.SendRequest(r.Type, false, r.Payload)
		}
		_ = r.Reply(passed, nil)
	}
}

// connect logs in upstream, once for all the client's sessions.
func (s *Server) connect(ctx context.Context) (ssh.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upstream != nil {
		return s.upstream, nil
	}
	account, err := s.Upstream()
	if err != nil {
		return nil, err
	}
	raw, err := s.Dial(ctx)
	if err != nil {
		return nil, s.Failed(err)
	}
	defer time.AfterFunc(loginTimeout, func() { _ = raw.Close() }).Stop()
	algorithms := []string{account.HostKey.Type()}
	if algorithms[0] == ssh.KeyAlgoRSA {
		algorithms = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	conn, channels, requests, err := ssh.NewClientConn(raw, "", &ssh.ClientConfig{
		User: account.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(account.Key)},
		HostKeyAlgorithms: algorithms, HostKeyCallback: ssh.FixedHostKey(account.HostKey),
	})
	if err != nil {
		return nil, s.Failed(err)
	}
	s.upstream = ssh.NewClient(conn, channels, requests) // which turns down whatever the server opens
	return s.upstream, nil
}
