package e2b

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"ramet/internal/api"
	"ramet/internal/network/egress"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	allTraffic = "0.0.0.0/0"
	portSlot   = "${PORT}"
)

type rule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

// egressOptions are those that can be changed later.
type egressOptions struct {
	AllowOut    []string          `json:"allowOut,omitempty"`
	DenyOut     []string          `json:"denyOut,omitempty"`
	Rules       map[string][]rule `json:"rules,omitempty"`
	DNSServers  []string          `json:"dnsServers,omitempty"`
	EgressProxy *json.RawMessage  `json:"egressProxy,omitempty"`
}

type networkOptions struct {
	egressOptions
	AllowPublicTraffic   *bool  `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost      string `json:"maskRequestHost,omitempty"`
	ExposeLocalhostPorts *bool  `json:"exposeLocalhostPorts,omitempty"`
	HTTPSPorts           []int  `json:"httpsPorts,omitempty"`
}

func (o networkOptions) settings(internet *bool, usuallyPublic bool) (sandbox.Network, error) {
	n := sandbox.Network{Public: *cmp.Or(o.AllowPublicTraffic, &usuallyPublic), PortHost: strings.ReplaceAll(o.MaskRequestHost, portSlot, sandbox.PortSlot)}
	n.PublicUnasked = n.Public && o.AllowPublicTraffic == nil
	if isFalse(o.ExposeLocalhostPorts) {
		return n, api.Unsupported("network.exposeLocalhostPorts", "set allowPublicTraffic to false")
	} else if len(o.HTTPSPorts) > 0 {
		return n, api.Unsupported("network.httpsPorts", "serve plain HTTP inside the sandbox")
	}
	return o.over(n, internet)
}

func (o egressOptions) over(n sandbox.Network, internet *bool) (_ sandbox.Network, err error) {
	if o.EgressProxy != nil {
		return n, api.Unsupported("network.egressProxy", "the operator can set one for the whole server")
	} else if o.DNSServers != nil {
		return n, api.Unsupported("network.dnsServers", "the gateway answers for every resolver, and only about allowed names")
	} else if isFalse(internet) {
		o.DenyOut = append(o.DenyOut, allTraffic)
	}
	n.Headers = nil
	for _, host := range slices.Sorted(maps.Keys(o.Rules)) {
		for _, r := range o.Rules[host] {
			for _, name := range slices.Sorted(maps.Keys(r.Transform.Headers)) {
				n.Headers = append(n.Headers, sandbox.Header{Host: strings.ToLower(host), Name: name, Value: r.Transform.Headers[name]})
			}
		}
	}
	n.Lists, err = listsOf(o.AllowOut, o.DenyOut)
	n.Disabled = n.Disabled && allowsNothing(n.Lists)
	return n, err
}

func allowsNothing(l egress.Lists) bool { return l.Allow != nil && len(l.Allow) == 0 }

func parseRange(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil
}

// listsOf turns E2B's lists, in which allowing wins and closes nothing, into ones in which denying wins.
func listsOf(allow, deny []string) (egress.Lists, error) {
	if len(allow)+len(deny) > 2*egress.MaxRules {
		return egress.Lists{}, errdefs.Field("network", "each list has at most %d rules", egress.MaxRules)
	}
	var closed netipx.IPSetBuilder
	for _, text := range deny {
		prefix, valid := parseRange(text)
		if !valid {
			return egress.Lists{}, errdefs.Field("network.denyOut", "%.100q is not an address or a range", text)
		} else if prefix.String() == allTraffic {
			return egress.Lists{Allow: append([]string{}, allow...)}, nil
		}
		closed.AddPrefix(prefix)
	}
	for _, text := range allow {
		prefix, valid := parseRange(text)
		if !valid {
			return egress.Lists{}, errdefs.Field("network.allowOut", "a domain such as %.100q needs ALL_TRAFFIC (%s) in denyOut", text, allTraffic)
		}
		closed.RemovePrefix(prefix)
	}
	set, err := closed.IPSet()
	return egress.Lists{Deny: api.Map(set.Prefixes(), netip.Prefix.String)}, err
}

func (h *Handler) describeNetwork(c *api.Call, r sandbox.Record) networkOptions {
	n := h.Public.Settings(r)
	o := networkOptions{AllowPublicTraffic: &n.Public, MaskRequestHost: strings.ReplaceAll(n.PortHost, sandbox.PortSlot, portSlot)}
	if o.AllowOut, o.DenyOut, o.Rules = n.Allow, n.Deny, make(map[string][]rule); n.Allow != nil || n.Disabled {
		o.DenyOut = []string{allTraffic}
	}
	for _, header := range n.Headers {
		if value, err := h.Network.MaskedValue(r.Project, header); err == nil && c.Scope.Covers(apikey.Sandboxes) {
			if o.Rules[header.Host] == nil {
				o.Rules[header.Host] = make([]rule, 1)
				o.Rules[header.Host][0].Transform.Headers = make(map[string]string)
			}
			o.Rules[header.Host][0].Transform.Headers[header.Name] = value
		}
	}
	return o
}

func (h *Handler) setNetwork(c *api.Call) error {
	var asked struct {
		egressOptions
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	record, err := h.liveWith(c, &asked)
	if err != nil {
		return err
	}
	wanted, err := asked.over(record.Network, asked.AllowInternetAccess)
	if err != nil {
		return err
	}
	if err := h.prepareHeaders(c, wanted.Headers, record.Network.Headers); err != nil {
		return err
	}
	_, err = h.Sandboxes.SetNetwork(c.Context(), c.Project, record.ID, func(n *sandbox.Network) (err error) {
		*n, err = asked.over(*n, asked.AllowInternetAccess)
		n.Headers = wanted.Headers
		return err
	})
	return c.ReplyNoContent(err)
}

// prepareHeaders restores the masked values, and binds the secrets that are used for the first time.
func (h *Handler) prepareHeaders(c *api.Call, wanted, present []sandbox.Header) error {
	if err := h.Network.Unmask(c.Project, wanted, present); err != nil {
		return err
	}
	if !c.Scope.Covers(apikey.All) {
		return nil
	}
	return h.Network.BindSecrets(c.Context(), c.Project, wanted)
}
