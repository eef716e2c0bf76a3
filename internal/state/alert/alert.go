// Package alert tells people of denials, warnings and questions, by webhook. It follows the audit log, which is its buffer, so
// no request waits for it and an outage loses nothing.
package alert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/transport/outbound"
	"github.com/remit-exec/remit/policies"
)

// Settings describe one webhook.
type Settings struct {
	// Name keeps its place in the log across restarts.
	Name string `json:"name"`
	// Scope is the one that it is told about, with those beneath it. By default it is told about all.
	Scope string `json:"scope"`
	// URL is where messages go. A URL that is itself a secret, as Slack's are, can be in URLFile instead.
	URL     string `json:"url"`
	URLFile string `json:"urlFile"`
	Proxy   string `json:"proxy"`
	// Format is json, which is the default, or slack.
	Format string `json:"format"`
	// KeyFile holds the key with which messages are signed, as Standard Webhooks does.
	KeyFile string `json:"keyFile"`
	// On holds some of deny, warn and ask. By default it is all three.
	On []string `json:"on"`
}

var hookName = regexp.MustCompile(`^[\w-]{1,64}$`)

// Check returns what is wrong with some settings.
func (s Settings) Check() error {
	isUnknown := func(level string) bool { return headlines[client.AlertLevel(level)] == "" }
	switch {
	case !hookName.MatchString(s.Name):
		return errors.New("it needs a name of letters, digits and dashes")
	case (s.URL == "") == (s.URLFile == ""):
		return errors.New("give either url or urlFile")
	case !slices.Contains([]string{"", "json", "slack"}, s.Format):
		return errors.New("format is json or slack")
	case slices.ContainsFunc(s.On, isUnknown):
		return errors.New("on holds some of deny, warn and ask")
	}
	if _, err := scope.Parse(s.Scope); s.Scope != "" && err != nil {
		return err
	}
	if _, err := outbound.Signer(outbound.Key{File: s.KeyFile}); s.KeyFile != "" && err != nil {
		return err
	}
	_, err := s.address()
	return err
}

// Follower returns the name under which the webhook keeps its place in the audit log.
func (s Settings) Follower() string { return "alerts " + s.Name }

func (s Settings) address() (outbound.Address, error) {
	inFile, err := outbound.Key{File: s.URLFile}.Read()
	to := outbound.Address{URL: cmp.Or(s.URL, inFile), Proxy: s.Proxy}
	return to, cmp.Or(err, to.Check())
}

const (
	// quietFor is how long a group has no second message after its last record, and remindAfter after its last message.
	quietFor, remindAfter = 10 * time.Minute, time.Hour
	// maxHosts bounds the messages of one group about different hosts.
	maxHosts  = 5
	maxGroups = 10_000
	// Slack takes about a message a second.
	messagesPerSecond, burst = 1, 10
)

// group is what a loop repeats: one reason in one session, or for one caller that has none.
type group struct {
	scope, who string
	level      client.AlertLevel
	code       client.Code
}

// told is the last that was said and seen of a group.
type told struct {
	sentAt, seenAt time.Time
	// withheld counts its records since the message, of which the latest is lastID.
	withheld int
	lastID   string
	// hosts are those that its messages have been about.
	hosts []string
}

// Hook sends to one webhook. One goroutine uses it.
type Hook struct {
	settings  Settings
	brokerURL func() *url.URL
	clients   *outbound.Clients
	groups    *lru.Cache[group, told]
	pace      *rate.Limiter
	logger    *slog.Logger
}

// NewHook takes settings that have been checked. brokerURL returns where people reach the broker.
func NewHook(settings Settings, brokerURL func() *url.URL, clients *outbound.Clients, logger *slog.Logger) *Hook {
	groups, _ := lru.New[group, told](maxGroups) // which fails only for a size below 1
	return &Hook{
		settings: settings, brokerURL: brokerURL, clients: clients, groups: groups, logger: logger,
		pace: rate.NewLimiter(messagesPerSecond, burst),
	}
}

// Take sends what some decisions call for. After an error it must be given them again.
func (h *Hook) Take(ctx context.Context, decisions []client.AuditRecord) error {
	for _, record := range decisions {
		a, isAlert := h.alertOf(record)
		if !isAlert {
			continue
		}
		key := group{a.Scope, cmp.Or(a.SessionID, a.Principal), a.Level, a.Code}
		last, isKnown := h.groups.Get(key)
		if record.ID <= last.lastID { // it is being given again
			continue
		}
		isRecent := isKnown && a.Time.Sub(last.seenAt) < quietFor && a.Time.Sub(last.sentAt) < remindAfter
		if !isRecent {
			last.hosts = nil
		}
		// A tool's refused telemetry must not hide a refused leak.
		isNewHost := !slices.Contains(last.hosts, a.Host) && len(last.hosts) < maxHosts
		if isNewHost {
			a.Withheld = last.withheld
			if err := h.send(ctx, a); err != nil {
				return err
			}
			last = told{sentAt: a.Time, hosts: append(last.hosts, a.Host)}
		} else {
			last.withheld++
		}
		last.seenAt, last.lastID = a.Time, record.ID
		h.groups.Add(key, last)
	}
	return nil
}

func (h *Hook) alertOf(record client.AuditRecord) (_ client.Alert, isAlert bool) {
	var payload struct {
		client.AuditSubject
		Details struct {
			Result policies.Ruling
			Review client.Review
			Code   client.Code // of the gate's own refusal
			Host   string
			Input  struct{ Destination struct{ Host string } }
			Dry    bool
		}
	}
	_ = json.Unmarshal(record.Payload, &payload)
	d := payload.Details
	a := client.Alert{
		Type: "alert", DecisionID: record.ID, Time: record.Time, Level: client.AlertLevel(record.Verdict), Kind: record.Kind,
		Scope: record.Scope, SessionID: record.SessionID, Principal: record.Principal, Conversation: payload.Conversation,
		Actor: payload.Actor, Summary: plain.Cut(payload.Summary, 2000), Link: h.brokerURL().JoinPath("console/audit", record.ID).String(),
		Code: cmp.Or(d.Code, d.Review.Code, firstCode(d.Result.Deny)), Host: cmp.Or(d.Host, d.Input.Destination.Host),
	}
	if record.Verdict == client.VerdictAllow {
		a.Level, a.Code = client.AlertWarn, firstCode(d.Result.Warn)
	}
	isWanted := len(h.settings.On) == 0 || slices.Contains(h.settings.On, string(a.Level))
	isInScope := scope.Scope(h.settings.Scope).Contains(scope.Scope(record.Scope))
	return a, isWanted && isInScope && !d.Dry && (a.Level != client.AlertWarn || a.Code != "")
}

func firstCode(reasons []policies.Denial) client.Code {
	if len(reasons) == 0 {
		return ""
	}
	return client.Code(reasons[0].Code)
}

func (h *Hook) send(ctx context.Context, a client.Alert) error {
	body, _ := json.Marshal(a)
	if h.settings.Format == "slack" {
		body, _ = json.Marshal(forSlack(a))
	}
	to, err := h.settings.address()
	if err := cmp.Or(err, h.pace.Wait(ctx)); err != nil {
		return err
	}
	if h.settings.KeyFile != "" {
		err = h.clients.PostSigned(ctx, to, outbound.Key{File: h.settings.KeyFile}, a.DecisionID, body)
	} else {
		err = h.clients.Post(ctx, to, http.Header{"Content-Type": {"application/json"}}, body, outbound.WebhookTimeout)
	}
	// To send such a message again would only hold up all the later ones.
	if errors.Is(err, outbound.StatusError(http.StatusBadRequest)) || errors.Is(err, outbound.StatusError(http.StatusRequestEntityTooLarge)) {
		h.logger.ErrorContext(ctx, "a webhook refuses an alert, which is dropped", "alerts", h.settings.Name, "decision", a.DecisionID, "error", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("the alert about %s: %w", a.DecisionID, err)
	}
	return nil
}
