//go:build linux || darwin

package daemon

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/remit-exec/remit/devicelink"
)

// enrolment is a device's identity, and its way to its broker.
type enrolment struct {
	Format int               `json:"format"`
	Broker devicelink.Broker `json:"broker"`
	Seed   []byte            `json:"seed"`
	// Secret is the invitation's, by which the same command can be pasted twice.
	Secret string `json:"secret"`
	// Name and Scope are empty until the broker has answered.
	Name  string `json:"name"`
	Scope string `json:"scope"`
	// Proxy and CAFile are as they were at enrolment, since a service has no shell's variables.
	Proxy  string `json:"proxy,omitempty"`
	CAFile string `json:"caFile,omitempty"`
	// Refusal is the broker's last word, if it was one.
	Refusal string `json:"refusal,omitempty"`
}

// Refused is a broker's final answer.
type Refused string

func (r Refused) Error() string { return string(r) }

func (s State) enrolment() (e enrolment, _ error) {
	switch err := load(s, enrolmentFile, &e); {
	case err != nil || e.Format == 0:
		return enrolment{}, err
	case e.Format > format:
		return e, fmt.Errorf("%s is from a later runner than this one", s.path(enrolmentFile))
	case len(e.Seed) != ed25519.SeedSize:
		return e, fmt.Errorf("%s has lost its key; start again with `remit-runner uninstall`", s.path(enrolmentFile))
	}
	return e, nil
}

func (s State) enrolled() (enrolment, error) {
	e, err := s.enrolment()
	if err == nil && e.Name == "" {
		err = errors.New("this computer is not enrolled; paste the command that `remit device invite` prints")
	}
	return e, err
}

// IsEnrolled reports whether the computer is a device that its broker has not turned away.
func (s State) IsEnrolled() bool {
	e, err := s.enrolled()
	return err == nil && e.Refusal == ""
}

// Enrol makes a computer the device that a token invites, and returns that device's name and owner.
func (s State) Enrol(ctx context.Context, computer Computer, token string) (name, owner string, _ error) {
	invitation, err := devicelink.ParseToken(token)
	if err != nil {
		return "", "", err
	}
	e, err := s.enrolment()
	again := e.Secret == invitation.Secret
	enrolled := e.Name != "" && e.Refusal == ""
	switch {
	case err != nil:
		return "", "", err
	case again && enrolled:
		return e.Name, e.Scope, nil
	case enrolled:
		return "", "", fmt.Errorf("this computer is enrolled already, as %s in %s; `remit-runner uninstall` undoes that",
			e.Name, e.Scope)
	}
	held, err := s.lock()
	if err != nil {
		return "", "", err
	}
	defer held.Close()
	if !again {
		e = enrolment{Format: format, Secret: invitation.Secret, Seed: make([]byte, ed25519.SeedSize)}
		rand.Read(e.Seed)
	}
	e.Broker = invitation.Broker
	e.Proxy = proxyFor(e.Broker.URL)
	e.CAFile = os.Getenv("REMIT_CA_FILE")
	if e.CAFile != "" {
		e.CAFile, _ = filepath.Abs(e.CAFile)
	}
	// The key is kept first, so that an enrolment whose answer is lost can be tried again.
	if err := save(s, enrolmentFile, e); err != nil {
		return "", "", err
	}
	settings, err := s.Settings()
	if err != nil {
		return "", "", err
	}
	welcome, err := e.visit(ctx, computer, settings, e.Secret)
	if err != nil {
		return "", "", err
	}
	e.Name = welcome.Name
	e.Scope = welcome.Scope
	e.Refusal = ""
	return e.Name, e.Scope, save(s, enrolmentFile, e)
}

// Try connects once and takes no work. A runner has its successor do this before it makes way.
func (s State) Try(ctx context.Context) error {
	d, err := newDaemon(s, Options{Computer: LocalComputer(), Say: func(string, ...any) {}})
	if err == nil {
		_, err = d.dialer.visit(ctx, d.Computer, d.settings, "")
	}
	return err
}

func (e enrolment) visit(ctx context.Context, computer Computer, settings Settings, secret string) (*devicelink.Welcome, error) {
	hello := computer.Describe()
	hello.Visit = true
	hello.Secret = secret
	hello.Confinement = settings.Confinement
	hello.Ask = string(settings.Ask)
	uplink, err := (&dialer{enrolment: e, computer: computer}).connect(ctx, rand.Text(), hello)
	if err != nil {
		return nil, err
	}
	defer uplink.Close()
	stopWatching := context.AfterFunc(ctx, func() { _ = uplink.Close() })
	defer stopWatching()
	welcomes := make(chan *devicelink.Welcome, 2)
	go func() {
		uplink.Serve(func(_ devicelink.Caller, first devicelink.Message, _ *devicelink.Channel) {
			if first.Welcome != nil && len(welcomes) == 0 {
				welcomes <- first.Welcome
			}
		}, func() {})
		welcomes <- nil
	}()
	switch welcome := <-welcomes; {
	case welcome == nil:
		return nil, errors.New("the broker hung up; its log says why")
	case welcome.Refusal != "":
		return nil, Refused(welcome.Refusal)
	default:
		return welcome, nil
	}
}
