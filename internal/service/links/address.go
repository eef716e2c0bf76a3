package links

import (
	"encoding/base32"
	"net"
	"net/url"
	"strings"

	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/state/store"
)

// Site says where links are served.
type Site struct {
	// Domain has each link's host name directly beneath it. If it is empty, links are off.
	Domain string
	// Broker returns where people reach the broker. Links have its scheme and its port.
	Broker func() *url.URL
}

// A link's label is the first part of its host name. It is its session's id, by which any replica finds the one that holds
// the session, then a hyphen, and then a secret of 128 bits.
const (
	secretBytes = 16
	// shortestLabel leaves the domain's ordinary names to the broker itself, such as remit.localhost.
	shortestLabel = 32
)

func (s *Service) labelOf(row store.Link) string {
	return strings.TrimPrefix(row.SessionID, sessionPrefix) + "-" + s.secret("link 1 "+row.ID)
}

func (s *Service) secret(purpose string) string {
	text := base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(s.vault.Derive(purpose)[:secretBytes])
	return strings.ToLower(text)
}

const sessionPrefix = string(ids.Session) + "_"

func (s *Service) originOf(label string) *url.URL {
	broker := s.site.Broker()
	host := label + "." + s.site.Domain
	if port := broker.Port(); port != "" {
		host = net.JoinHostPort(host, port)
	}
	return &url.URL{Scheme: broker.Scheme, Host: host}
}

// LabelIn returns the label in a request's Host, or "" if the request is not for a link.
func (s *Service) LabelIn(host string) string {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	label, beneath := strings.CutSuffix(name, "."+s.site.Domain)
	if !beneath || (len(label) < shortestLabel && !anyPortLabel.MatchString(label)) {
		return ""
	}
	return label
}

// SessionOf returns the id of the session that a label claims to lead to.
func SessionOf(label string) string {
	if address, isForAnyPort := parseAnyPort(label); isForAnyPort {
		return address.sessionID
	}
	id, _, _ := strings.Cut(label, "-")
	return sessionPrefix + id
}
