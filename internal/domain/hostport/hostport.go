// Package hostport gives each host one spelling, so that what is checked is what is dialled.
package hostport

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Endpoint is a host, as [Host] spells it, and a port.
type Endpoint struct {
	Host string
	Port int
}

// String leaves out a port of 0.
func (e Endpoint) String() string {
	if e.Port == 0 {
		return e.Host
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(e.Port))
}

var (
	name = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	// Resolvers take 2130706433, 0x7f.1 and 0177.0.0.1 for addresses, each in its own way.
	numeric = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

// Host returns a name in lower case with no final dot, or an address in its usual form.
func Host(text string) (string, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return address.Unmap().String(), nil
	}
	// Checked first, as some other letters become ASCII in lower case.
	ascii := !strings.ContainsFunc(text, func(r rune) bool { return r > 127 })
	host := strings.TrimSuffix(strings.ToLower(text), ".")
	if !ascii || len(host) > 253 || !name.MatchString(host) || numeric.MatchString(host) {
		return "", fmt.Errorf("%.300q is neither a host name in ASCII nor an address in its usual form", text)
	}
	return host, nil
}

// Parse parses HOST or HOST:PORT. If the text has no port, the endpoint gets the port fallback.
func Parse(text string, fallback int) (Endpoint, error) {
	host, digits, err := net.SplitHostPort(text)
	port := fallback
	if err != nil {
		host = text
		if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
			host = strings.TrimSuffix(inner, "]")
		}
	} else {
		port, err = strconv.Atoi(digits)
		if err != nil || port < 1 || port > 65535 {
			return Endpoint{}, fmt.Errorf("%.300q has no port between 1 and 65535", text)
		}
	}
	host, err = Host(host)
	return Endpoint{host, port}, err
}

// Pattern is like [Parse] with no fallback, and also takes *.NAME. It returns the usual spelling.
func Pattern(text string) (string, error) {
	rest, wild := strings.CutPrefix(text, "*.")
	e, err := Parse(rest, 0)
	if _, isAddress := Address(e.Host); err != nil || (wild && isAddress) {
		return "", fmt.Errorf("%.300q is not a host; write it like docs.example.com, *.example.org or example.net:8443",
			text)
	}
	if wild {
		e.Host = "*." + e.Host
	}
	return e.String(), nil
}

// Address returns the host as an IP address, and reports whether it is one and not a name.
func Address(host string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(host)
	return address, err == nil
}

// Loopback returns the loopback address that a host stands for on any machine, if it does.
func Loopback(host string) (netip.Addr, bool) {
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), true
	}
	address, _ := Address(host)
	return address, address.IsLoopback()
}

// AllowlistEntry returns the entry that allows the endpoint. On the web's own ports that is the host.
func (e Endpoint) AllowlistEntry() string {
	if e.Port == 80 || e.Port == 443 {
		e.Port = 0
	}
	return e.String()
}
