package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/remit-exec/remit/internal/server/console"
	"github.com/remit-exec/remit/internal/server/e2b"
	"github.com/remit-exec/remit/internal/state/receipt"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

// OIDCConfig names the OpenID Connect provider through which people sign in to the console. Its
// redirect URL is /console/oidc/callback under the public URL.
type OIDCConfig struct {
	Issuer, ClientID string
	// ClientSecretFile is read for each sign-in. A public client has none.
	ClientSecretFile string
	Proxy            string
	// TrustEmail takes an address of which the provider does not say whether it is verified.
	TrustEmail bool
}

func (c OIDCConfig) check() error {
	if c == (OIDCConfig{}) {
		return nil
	}
	if err := (outbound.Address{URL: c.Issuer, Proxy: c.Proxy}).Check(); err != nil {
		return fmt.Errorf("the identity provider's %w", err)
	}
	if c.ClientID == "" {
		return errors.New("the identity provider needs a client id")
	}
	return nil
}

// withOtherDoors serves links, the console and E2B's routes beside the API.
func (b *Broker) withOtherDoors(draining context.Context, api http.Handler, keys *e2b.Keys) http.Handler {
	sdk := e2b.New(e2b.Config{
		Guard:    b.guard,
		Sessions: b.sessions,
		Execs:    b.execs,
		Files:    b.files,
		Links:    b.links,
		Keys:     keys,
		Scheme:   b.publicURL().Scheme,
		Draining: draining,
		Logger:   b.cfg.Logger,
	})
	c := &console.Console{
		Guard:     b.guard,
		Catalog:   b.catalog,
		Sessions:  b.sessions,
		Execs:     b.execs,
		Files:     b.files,
		Links:     b.links,
		Approvals: b.approvals,
		Admin:     b.admin,
		Workbench: b.workbench,
		Receipts:  receipt.NewShelf(b.state, b.vault()),
		URL:       cmp.Or(b.cfg.API.PublicURL, b.url),
		Logger:    b.cfg.Logger,
	}
	oidc := b.cfg.API.OIDC
	if oidc.Issuer != "" {
		c.Provider = &console.Provider{
			Issuer: outbound.Address{URL: oidc.Issuer, Proxy: oidc.Proxy}, ClientID: oidc.ClientID,
			ClientSecret: outbound.Key{File: oidc.ClientSecretFile}, TrustEmail: oidc.TrustEmail,
		}
		b.whenClosing(c.Provider.Close)
	}
	pages := c.Handler()
	linked := b.linkDoor()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case b.links.LabelIn(r.Host) != "":
			linked.ServeHTTP(w, r)
		case strings.HasPrefix(path, console.Root):
			pages.ServeHTTP(w, r)
		case e2b.Claims(r):
			sdk.ServeHTTP(w, r)
		case r.Method == http.MethodGet && (path == "/" || path+"/" == console.Root):
			http.Redirect(w, r, console.Root, http.StatusFound)
		default:
			api.ServeHTTP(w, r)
		}
	})
}
