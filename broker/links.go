package broker

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/remit-exec/remit/internal/server/console"
	"github.com/remit-exec/remit/internal/server/linkdoor"
	"github.com/remit-exec/remit/internal/service/links"
)

// LinksConfig says where links to sessions' ports and files are served.
type LinksConfig struct {
	// Domain has a wildcard record that leads to the API, such as remit-links.example.com. Links have the scheme and the
	// port of the public URL. Without a domain, a broker on loopback uses localhost, and any other has no links.
	Domain string
}

var domainName = regexp.MustCompile(`^(?i)[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63}){0,8}$`)

func (c LinksConfig) check(api APIConfig) error {
	switch {
	case c.Domain == "":
		return nil
	case !domainName.MatchString(c.Domain) || net.ParseIP(c.Domain) != nil:
		return fmt.Errorf("the domain for links %q is not like remit-links.example.com", c.Domain)
	case c.Domain != "localhost" && isAtOrBeneath(api.PublicURL, c.Domain):
		return fmt.Errorf("the console is beneath %s, so pages behind links could set cookies for it; choose another domain", c.Domain)
	case api.PublicURL == "" && !isLoopback(api.Listen):
		return fmt.Errorf("links beneath %s need the public URL, whose scheme and port they have", c.Domain)
	}
	return nil
}

func isAtOrBeneath(address, domain string) bool {
	parsed, err := url.Parse(strings.ToLower(address))
	return err == nil && strings.HasSuffix("."+parsed.Hostname(), "."+strings.ToLower(domain))
}

// isLoopback reports whether a host, which may have a port, is this machine's own.
func isLoopback(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}

// publicURL returns where people reach the broker.
func (b *Broker) publicURL() *url.URL {
	public, _ := url.Parse(cmp.Or(b.cfg.API.PublicURL, b.url)) // the one has been checked, and the other is a listener's
	return public
}

func (b *Broker) linkSite() links.Site {
	site := links.Site{Domain: strings.ToLower(b.cfg.Links.Domain), Broker: b.publicURL}
	reachedAt := b.cfg.API.Listen
	if b.cfg.API.PublicURL != "" {
		reachedAt = b.publicURL().Host
	}
	if site.Domain == "" && isLoopback(reachedAt) {
		site.Domain = "localhost" // browsers take every name beneath it for loopback
	}
	return site
}

func (b *Broker) linkDoor() http.Handler {
	return linkdoor.Door{
		Links: b.links,
		SignInPage: func(label, next string) string {
			return strings.TrimSuffix(b.publicURL().String(), "/") + console.LinkSignInPath(label, next)
		},
		Logger: b.cfg.Logger,
	}
}
