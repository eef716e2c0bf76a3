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
	secret := s.vault.Derive("link 1 " + row.ID)[:secretBytes]
	text := base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(secret)
	return strings.TrimPrefix(row.SessionID, sessionPrefix) + "-" + strings.ToLower(text)
}

const sessionPrefix = string(ids.Session) + "_"

func (s *Service) originOf(row store.Link) *url.URL {
	broker := s.site.Broker()
	host := s.labelOf(row) + "." + s.site.Domain
	if port := broker.Port(); port != "" {
		host = net.JoinHostPort(host, port)
	}
	return &url.URL{Scheme: broker.Scheme, Host: host}
}

// LabelIn returns the label in a request's Host, or "" if the request is not for a link.
func (s *Service) LabelIn(host string) string {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	label, beneath := strings.CutSuffix(name, "."+s.site.Domain)
	if !beneath || len(label) < shortestLabel {
		return ""
	}
	return label
}

// SessionOf returns the id of the session that a label claims to lead to.
func SessionOf(label string) string {
	id, _, _ := strings.Cut(label, "-")
	return sessionPrefix + id
}
