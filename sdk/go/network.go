package ramet

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Egress is what a sandbox's and a project's settings have in common. A rule is
// an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to.
type Egress struct {
	// Allow, unless it is nil, is all that may be reached.
	Allow []string `json:"allow,omitzero"`
	// Deny wins over Allow, unless the rule is *.
	Deny []string `json:"deny,omitempty"`
	// MaxKiBPerSecond holds for each direction.
	MaxKiBPerSecond int `json:"max_kib_per_second,omitempty"`
	MaxConnections  int `json:"max_connections,omitempty"`
}

// Network is a sandbox's settings. Its zero value reaches the public internet, and has private ports.
// A new sandbox inherits the rules of its snapshot or template, unless it sets Allow or Disabled. The rule * allows the whole internet.
type Network struct {
	// Disabled leaves no way out at all. Port URLs still work.
	Disabled bool `json:"disabled,omitempty"`
	Egress
	// Secrets names those that the gateway adds to the sandbox's requests.
	Secrets []string `json:"secrets,omitempty"`
	// Headers are E2B's network.rules. SetNetwork keeps them if this is nil, and removes them if it is empty.
	Headers []HeaderRule `json:"headers,omitzero"`
	// Link names a private network, whose members reach each other by name or id.
	Link string `json:"link,omitempty"`
	// Public opens all port URLs to anyone, and PublicPorts some.
	Public      bool  `json:"public,omitempty"`
	PublicPorts []int `json:"public_ports,omitempty"`
	// Wake lets a request to a port URL resume the sandbox.
	Wake bool `json:"wake,omitempty"`
	// PortHost is the Host that its servers are given, such as "localhost:{port}".
	PortHost string `json:"port_host,omitempty"`
}

// HeaderRule has the gateway set a header in a sandbox's HTTPS requests for a host, which is a domain or *.domain.
type HeaderRule struct {
	Host string `json:"host"`
	Name string `json:"name"`
	// Value is never shown. A rule without one keeps the value that it has.
	Value string `json:"value,omitempty"`
}

// SetNetwork replaces the sandbox's settings, and cuts the connections that they forbid.
// If only names some fields as in JSON, such as "allow", the others stay as they are.
func (s *Sandbox) SetNetwork(ctx context.Context, network Network, only ...string) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPut, path: s.path() + "/network", query: url.Values{"only": only}, repeatable: true, json: network})
}

// Traffic sums up a sandbox's attempts at one destination that had one outcome.
type Traffic struct {
	// Protocol is tcp, udp, dns, port for what came in, or other.
	Protocol string `json:"protocol"`
	Name     string `json:"name,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     int    `json:"port,omitempty"`
	// Outcome is allowed, refused or failed.
	Outcome       string    `json:"outcome"`
	Reason        string    `json:"reason,omitempty"`
	Count         int64     `json:"count"`
	SentBytes     int64     `json:"sent_bytes"`
	ReceivedBytes int64     `json:"received_bytes"`
	FirstAt       time.Time `json:"first_at"`
	LastAt        time.Time `json:"last_at"`
}

// Traffic returns the sandbox's connections, look-ups and refusals, the latest first.
func (s *Sandbox) Traffic(ctx context.Context) ([]Traffic, error) {
	var list struct {
		Traffic []Traffic `json:"traffic"`
	}
	err := s.client.call(ctx, request{method: http.MethodGet, path: s.path() + "/traffic"}, &list)
	return list.Traffic, err
}

// Ceiling is the operator's settings for each sandbox of a project.
type Ceiling struct {
	Egress
	// Open is what may be reached of the private ranges and the host.
	Open []string `json:"open,omitempty"`
	// PrivatePorts lets no port URL be public.
	PrivatePorts bool `json:"private_ports,omitempty"`
}

func ceilingPath(project string) string { return api + "/projects/" + segment(project) + "/network" }

// Ceiling returns a project's.
func (c *Client) Ceiling(ctx context.Context, project string) (ceiling Ceiling, err error) {
	err = c.call(ctx, request{method: http.MethodGet, path: ceilingPath(project)}, &ceiling)
	return ceiling, err
}

// SetCeiling replaces a project's, for its running sandboxes too. It takes an admin key.
func (c *Client) SetCeiling(ctx context.Context, project string, ceiling Ceiling) error {
	return c.call(ctx, request{method: http.MethodPut, path: ceilingPath(project), repeatable: true, json: ceiling}, nil)
}
