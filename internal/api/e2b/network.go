package e2b

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"ramet/internal/api"
	"ramet/internal/network/controller"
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

// settings translates the options of a create. E2B's ports are public unless the caller, or the project's ceiling, says otherwise.
func (o networkOptions) settings(internet *bool, ceiling controller.Ceiling) (sandbox.Network, error) {
	if isFalse(o.ExposeLocalhostPorts) {
		return sandbox.Network{}, api.Unsupported("network.exposeLocalhostPorts", "set allowPublicTraffic to false")
	}
	if len(o.HTTPSPorts) > 0 {
		return sandbox.Network{}, api.Unsupported("network.httpsPorts", "serve plain HTTP inside the sandbox")
	}
	n := sandbox.Network{PortHost: strings.ReplaceAll(o.MaskRequestHost, portSlot, sandbox.PortSlot)}
	if o.AllowPublicTraffic != nil {
		n.Public = *o.AllowPublicTraffic
	} else {
		n.Public = !ceiling.PrivatePorts
		n.PublicUnasked = n.Public
	}
	return o.applyTo(n, internet)
}

// applyTo replaces the rules and the headers in a sandbox's settings.
func (o egressOptions) applyTo(n sandbox.Network, internet *bool) (sandbox.Network, error) {
	if o.EgressProxy != nil {
		return n, api.Unsupported("network.egressProxy", "the operator can set one for the whole server")
	}
	if o.DNSServers != nil {
		return n, api.Unsupported("network.dnsServers", "the gateway answers for every resolver, and only about allowed names")
	}
	if isFalse(internet) {
		o.DenyOut = append(o.DenyOut, allTraffic)
	}
	lists, err := listsOf(o.AllowOut, o.DenyOut)
	if err != nil {
		return n, err
	}
	n.Lists = lists
	n.Headers = o.headers()
	n.Disabled = n.Disabled && allowsNothing(lists)
	return n, nil
}

func (o egressOptions) headers() []sandbox.Header {
	var headers []sandbox.Header
	for _, host := range slices.Sorted(maps.Keys(o.Rules)) {
		for _, r := range o.Rules[host] {
			for _, name := range slices.Sorted(maps.Keys(r.Transform.Headers)) {
				headers = append(headers, sandbox.Header{Host: strings.ToLower(host), Name: name, Value: r.Transform.Headers[name]})
			}
		}
	}
	return headers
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
		}
		if prefix.String() == allTraffic {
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
	o := networkOptions{
		egressOptions:      egressOptions{AllowOut: n.Allow, DenyOut: n.Deny},
		AllowPublicTraffic: &n.Public,
		MaskRequestHost:    strings.ReplaceAll(n.PortHost, sandbox.PortSlot, portSlot),
	}
	if n.Allow != nil || n.Disabled {
		o.DenyOut = []string{allTraffic}
	}
	if c.Scope.Covers(apikey.Sandboxes) {
		o.Rules = h.describeHeaders(r.Project, n.Headers)
	}
	return o
}

// describeHeaders returns one rule for each host, in which the literal values are masked.
func (h *Handler) describeHeaders(project string, headers []sandbox.Header) map[string][]rule {
	rules := make(map[string][]rule)
	for _, header := range headers {
		value, err := h.Network.MaskedValue(project, header)
		if err != nil {
			continue
		}
		if rules[header.Host] == nil {
			var empty rule
			empty.Transform.Headers = make(map[string]string)
			rules[header.Host] = []rule{empty}
		}
		rules[header.Host][0].Transform.Headers[header.Name] = value
	}
	return rules
}

func (h sandboxRoutes) setNetwork(c *api.Call) error {
	var asked struct {
		egressOptions
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	record, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	_, err = h.Settings.SetNetwork(c.Context(), c.Project, record.ID, func(n *sandbox.Network) error {
		wanted, err := asked.applyTo(*n, asked.AllowInternetAccess)
		if err != nil {
			return err
		}
		if err := h.Network.Unmask(c.Project, wanted.Headers, n.Headers); err != nil {
			return err
		}
		wanted.BindsSecrets = mayBindSecrets(c)
		*n = wanted
		return nil
	})
	return c.ReplyNoContent(err)
}

func mayBindSecrets(c *api.Call) bool { return c.Scope.Covers(apikey.All) }
