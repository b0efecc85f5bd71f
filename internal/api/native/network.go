package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/network/controller"
	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Egress is what a sandbox's and a project's settings have in common.
type Egress struct {
	Allow           []string `json:"allow,omitzero" required:"false" doc:"If given, all that may be reached. A rule is an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to"`
	Deny            []string `json:"deny,omitempty" doc:"Wins over allow, unless the rule is *"`
	MaxKiBPerSecond int      `json:"max_kib_per_second,omitempty" minimum:"0" maximum:"134217728" doc:"For each direction. Default: no limit"`
	MaxConnections  int      `json:"max_connections,omitempty" minimum:"0" maximum:"4096" doc:"Open at once. Default: 512, which only the operator can raise"`
}

func describeEgress(lists egress.Lists, limits traffic.Limits) Egress {
	return Egress{lists.Allow, lists.Deny, limits.KiBPerSecond, limits.Connections}
}

func (e Egress) lists() egress.Lists { return egress.Lists{Allow: e.Allow, Deny: e.Deny} }

func (e Egress) limits() traffic.Limits {
	return traffic.Limits{KiBPerSecond: e.MaxKiBPerSecond, Connections: e.MaxConnections}
}

// Network is a sandbox's settings. With none, it reaches the public internet, and its ports are private.
type Network struct {
	Disabled bool `json:"disabled,omitempty" doc:"No way out at all; port URLs still work"`
	Egress
	Secrets     []string     `json:"secrets,omitempty" doc:"The project's secrets that the gateway adds to its requests"`
	Headers     []HeaderRule `json:"headers,omitzero" required:"false" maxItems:"100" doc:"E2B's network.rules. A change that leaves this out keeps them, and an empty list removes them"`
	Link        string       `json:"link,omitempty" doc:"A private network, whose members reach each other by name or id"`
	Public      bool         `json:"public,omitempty" doc:"Open all its port URLs to anyone"`
	PublicPorts []int        `json:"public_ports,omitempty" doc:"Open these to anyone"`
	Wake        bool         `json:"wake,omitempty" doc:"Let a request to a port URL resume it"`
	PortHost    string       `json:"port_host,omitempty" doc:"The Host that its servers are given, such as localhost:{port}. Default: the visitor's"`
}

func describeNetwork(n sandbox.Network) Network {
	return Network{n.Disabled, describeEgress(n.Lists, n.Limits), n.Secrets, describeHeaders(n.Headers), n.Link, n.Public, n.PublicPorts, n.Wake, n.PortHost}
}

func (n Network) settings() sandbox.Network {
	return sandbox.Network{
		Disabled: n.Disabled, Lists: n.lists(), Limits: n.limits(), Secrets: n.Secrets, Headers: headersOf(n.Headers), Link: n.Link,
		Public: n.Public, PublicPorts: n.PublicPorts, Wake: n.Wake, PortHost: n.PortHost,
	}
}

// Ceiling is the operator's settings for each sandbox of a project.
type Ceiling struct {
	Egress
	Open         []string `json:"open,omitempty" doc:"What may be reached of the private ranges and the host"`
	PrivatePorts bool     `json:"private_ports,omitempty" doc:"Let no port URL be public"`
}

// Traffic sums up a sandbox's attempts at one destination that had one outcome.
type Traffic struct {
	Protocol      string    `json:"protocol" enum:"tcp,udp,dns,port,other" doc:"port is what came in by a port URL or a tunnel"`
	Name          string    `json:"name,omitempty"`
	Address       string    `json:"address,omitempty"`
	Port          uint16    `json:"port,omitempty"`
	Outcome       string    `json:"outcome" enum:"allowed,refused,failed"`
	Reason        string    `json:"reason,omitempty"`
	Count         int64     `json:"count"`
	SentBytes     int64     `json:"sent_bytes"`
	ReceivedBytes int64     `json:"received_bytes"`
	FirstAt       time.Time `json:"first_at"`
	LastAt        time.Time `json:"last_at"`
}

// TrafficList is a sandbox's record, the latest first.
type TrafficList struct {
	Traffic []Traffic `json:"traffic"`
}

// InProject is the part of a route that names a project.
type InProject struct {
	Project string `path:"project" pattern:"^[a-z0-9][a-z0-9_-]{0,62}$"`
}

var errNotOperator = errdefs.New(errdefs.PermissionDenied, "this takes an admin key")

func (s *server) registerNetwork() {
	route(s, operation("setNetwork", http.MethodPut, "/sandboxes/{id}/network", http.StatusOK, "Replace a sandbox's network settings, and cut the connections that they forbid"),
		func(ctx context.Context, in *struct {
			InSandbox
			Only []string `query:"only,explode" maxItems:"20" doc:"The fields to replace, such as allow. The others stay as they are, whoever changes them meanwhile. Default: all"`
			Body Network
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.SetNetwork(ctx, keyOf(ctx).Project, in.ID, func(n *sandbox.Network) error {
				shown, asked := s.Public.Settings(sandbox.Record{Network: *n}), in.Body
				var err error
				if len(in.Only) > 0 {
					asked, err = withFieldsOf(describeNetwork(shown), in.Body, in.Only)
				}
				if err != nil {
					return err
				}
				wanted, err := asked.settingsOver(n.Headers)
				if err != nil {
					return err
				}
				// A caller that sends back what it was shown has not asked for public ports.
				wanted.PublicUnasked = wanted.Public && n.PublicUnasked && shown.Public
				*n = wanted
				return nil
			}))
		})
	route(s, operation("listTraffic", http.MethodGet, "/sandboxes/{id}/traffic", http.StatusOK, "List a sandbox's connections, look-ups and refusals"),
		func(ctx context.Context, in *InSandbox) (*body[TrafficList], error) {
			entries, err := s.Sandboxes.Traffic(ctx, keyOf(ctx).Project, in.ID)
			list := TrafficList{make([]Traffic, len(entries))}
			for i, e := range entries {
				list.Traffic[i] = Traffic{string(e.Protocol), e.Name, e.Address, e.Port, string(e.Outcome), e.Reason, e.Count, e.Sent, e.Received, e.FirstAt, e.LastAt}
			}
			return &body[TrafficList]{list}, err
		})
	route(s, operation("getCeiling", http.MethodGet, "/projects/{project}/network", http.StatusOK, "Describe a project's network ceiling"),
		func(ctx context.Context, in *InProject) (*body[Ceiling], error) {
			if err := maySee(ctx, in.Project); err != nil {
				return nil, err
			}
			c := s.Network.Ceiling(in.Project)
			return &body[Ceiling]{Ceiling{describeEgress(c.Lists, c.Limits), c.Open, c.PrivatePorts}}, nil
		})
	route(s, operation("setCeiling", http.MethodPut, "/projects/{project}/network", http.StatusOK, "Replace a project's network ceiling"),
		func(ctx context.Context, in *struct {
			InProject
			Body Ceiling
		}) (*body[Ceiling], error) {
			if err := mayManage(ctx); err != nil {
				return nil, err
			}
			return &body[Ceiling]{in.Body}, s.Network.SetCeiling(ctx, in.Project, controller.Ceiling{
				Rules: control.Rules{Lists: in.Body.lists(), Open: in.Body.Open}, Limits: in.Body.limits(), PrivatePorts: in.Body.PrivatePorts,
			})
		})
}
