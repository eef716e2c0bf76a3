package e2b

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// network is the part of the SDK's options that a narrowing can express. Decoding refuses the rest.
type network struct {
	AllowOut, DenyOut []string
	// AllowPublicTraffic says whether visitors to the sandbox's ports need no token.
	AllowPublicTraffic *bool
}

var everywhere = []string{"0.0.0.0/0", "::/0"}

// narrowing returns the egress that the options ask for, or nil for the profile's. Policy refuses one that is wider.
func (n network) narrowing(internet *bool) (*client.Egress, error) {
	egress := &client.Egress{Level: client.EgressAllowlist}
	closed := len(n.DenyOut) > 0 || internet != nil && !*internet
	for _, denied := range n.DenyOut {
		if !slices.Contains(everywhere, denied) {
			return nil, unsupported("deny single addresses for one sandbox",
				"Deny all traffic and list what is allowed, or write a rule in remit.egress.")
		}
	}
	for _, host := range n.AllowOut {
		switch prefix, err := netip.ParsePrefix(host); {
		case slices.Contains(everywhere, host) && closed:
			return nil, fault.Invalid("the options both allow and deny all traffic")
		case slices.Contains(everywhere, host):
			return &client.Egress{Level: client.EgressPublic}, nil
		case err == nil && !prefix.IsSingleIP():
			return nil, unsupported("allow a range of addresses for one sandbox",
				"List hosts or single addresses. A profile's routes lead to private ranges.")
		case err == nil:
			host = prefix.Addr().String()
		}
		egress.Hosts = append(egress.Hosts, host)
	}
	switch {
	case len(egress.Hosts) > 0:
		return egress, nil
	case closed:
		return &client.Egress{Level: client.EgressNone}, nil
	}
	return nil, nil //nolint:nilnil // The profile's.
}

// networkInfo is a sandbox's network as the SDK shows it.
type networkInfo struct {
	AllowOut           []string `json:"allowOut,omitempty"`
	DenyOut            []string `json:"denyOut,omitempty"`
	AllowPublicTraffic bool     `json:"allowPublicTraffic"`
}

func describeNetwork(egress client.SessionEgress, publicPorts bool) *networkInfo {
	info := &networkInfo{AllowOut: egress.Hosts, AllowPublicTraffic: publicPorts}
	if egress.Level == client.EgressNone || egress.Level == client.EgressAllowlist {
		info.DenyOut = everywhere[:1]
	}
	return info
}

func (d *Door) updateNetwork(c call) error {
	var req struct {
		AllowOut, DenyOut []string
		Internet          *bool `json:"allow_internet_access"`
	}
	if err := decode(c, &req); err != nil {
		return err
	}
	egress, err := network{AllowOut: req.AllowOut, DenyOut: req.DenyOut}.narrowing(req.Internet)
	if err != nil {
		return err
	}
	if err := d.cfg.Sessions.NarrowEgress(c.r.Context(), c.who, c.r.PathValue("id"), egress); err != nil {
		return err
	}
	return c.answer(http.StatusNoContent, nil)
}
