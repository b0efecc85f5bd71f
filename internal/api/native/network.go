package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/network/controller"
	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// Egress is what a sandbox's and a project's settings have in common.
type Egress struct {
	Allow           []string `json:"allow,omitzero" required:"false" doc:"If given, all that may be reached. A rule is an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to"`
	Deny            []string `json:"deny,omitempty" doc:"Wins over allow, unless the rule is *"`
	MaxKiBPerSecond int      `json:"max_kib_per_second,omitempty" minimum:"0" maximum:"134217728" doc:"For each direction. Default: no limit"`
	MaxConnections  int      `json:"max_connections,omitempty" minimum:"0" maximum:"4096" doc:"Open at once. Default: 512, which only the operator can raise"`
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

// TrafficList is a sandbox's flow log, the latest first.
type TrafficList struct {
	Traffic []Traffic `json:"traffic"`
}

// InProject is the part of a route that names a project.
type InProject struct {
	Project string `path:"project" pattern:"^[a-z0-9][a-z0-9_-]{0,62}$"`
}

type networkRoutes struct{ *server }

// toEveryRegion is for a change to a project's settings, of which each region has its own copy.
var toEveryRegion = routing.Rule{Node: routing.AnyNode, Region: routing.EveryRegion}

func (s networkRoutes) register() {
	register(s, s.setNetwork, route{
		ID: "setNetwork", Pattern: "PUT /sandboxes/{id}/network", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Replace a sandbox's network settings, and cut the connections that they forbid",
	})
	register(s, s.listTraffic, route{
		ID: "listTraffic", Pattern: "GET /sandboxes/{id}/traffic", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.ToSandbox,
		Summary: "List a sandbox's connections, look-ups and refusals",
	})
	register(s, s.getCeiling, route{
		ID: "getCeiling", Pattern: "GET /projects/{project}/network", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.Anywhere,
		Summary: "Describe a project's network ceiling",
	})
	register(s, s.setCeiling, route{
		ID: "setCeiling", Pattern: "PUT /projects/{project}/network", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: toEveryRegion,
		Summary: "Replace a project's network ceiling",
	})
}

type setNetworkInput struct {
	InSandbox
	Only []string `query:"only,explode" maxItems:"20" doc:"The fields to replace, such as allow. The others stay as they are, whoever changes them meanwhile. Default: all"`
	Body Network
}

func (s networkRoutes) setNetwork(ctx context.Context, in *setNetworkInput) (*body[Sandbox], error) {
	record, err := s.Settings.SetNetwork(ctx, projectOf(ctx), in.ID, func(settings *sandbox.Network) error {
		return s.applyNetwork(in, settings)
	})
	return s.replySandbox(ctx, record, err)
}

// applyNetwork changes a sandbox's present settings as a request asks.
func (s networkRoutes) applyNetwork(in *setNetworkInput, settings *sandbox.Network) error {
	shown := s.Public.Settings(sandbox.Record{Network: *settings})
	requested := in.Body
	if len(in.Only) > 0 {
		combined, err := withFieldsOf(describeNetwork(shown), in.Body, in.Only)
		if err != nil {
			return err
		}
		requested = combined
	}
	wanted, err := requested.settingsOver(settings.Headers)
	if err != nil {
		return err
	}
	// A caller that sends back what it was shown has not asked for public ports.
	wanted.PublicUnasked = wanted.Public && settings.PublicUnasked && shown.Public
	*settings = wanted
	return nil
}

func (s networkRoutes) listTraffic(ctx context.Context, in *InSandbox) (*body[TrafficList], error) {
	entries, err := s.Monitor.Traffic(ctx, projectOf(ctx), in.ID)
	return reply(TrafficList{Traffic: api.Map(entries, describeTraffic)}), err
}

func (s networkRoutes) getCeiling(ctx context.Context, in *InProject) (*body[Ceiling], error) {
	if err := callerOf(ctx).AuthorizeProject(in.Project); err != nil {
		return nil, err
	}
	c := s.Network.Ceiling(in.Project)
	return reply(Ceiling{Egress: describeEgress(c.Lists, c.Limits), Open: c.Open, PrivatePorts: c.PrivatePorts}), nil
}

type setCeilingInput struct {
	InProject
	Body Ceiling
}

func (s networkRoutes) setCeiling(ctx context.Context, in *setCeilingInput) (*body[Ceiling], error) {
	err := s.Network.SetCeiling(ctx, in.Project, controller.Ceiling{
		Rules:        control.Rules{Lists: in.Body.lists(), Open: in.Body.Open},
		Limits:       in.Body.limits(),
		PrivatePorts: in.Body.PrivatePorts,
	})
	return reply(in.Body), err
}

func describeEgress(lists egress.Lists, limits traffic.Limits) Egress {
	return Egress{Allow: lists.Allow, Deny: lists.Deny, MaxKiBPerSecond: limits.KiBPerSecond, MaxConnections: limits.Connections}
}

func describeNetwork(n sandbox.Network) Network {
	return Network{
		Disabled: n.Disabled, Egress: describeEgress(n.Lists, n.Limits), Secrets: n.Secrets, Headers: describeHeaders(n.Headers), Link: n.Link,
		Public: n.Public, PublicPorts: n.PublicPorts, Wake: n.Wake, PortHost: n.PortHost,
	}
}

func describeTraffic(e traffic.Entry) Traffic {
	return Traffic{
		Protocol: string(e.Protocol), Name: e.Name, Address: e.Address, Port: e.Port,
		Outcome: string(e.Outcome), Reason: e.Reason,
		Count: e.Count, SentBytes: e.Sent, ReceivedBytes: e.Received, FirstAt: e.FirstAt, LastAt: e.LastAt,
	}
}

func (e Egress) lists() egress.Lists { return egress.Lists{Allow: e.Allow, Deny: e.Deny} }

func (e Egress) limits() traffic.Limits {
	return traffic.Limits{KiBPerSecond: e.MaxKiBPerSecond, Connections: e.MaxConnections}
}

func (n Network) settings() sandbox.Network {
	return sandbox.Network{
		Disabled: n.Disabled, Lists: n.lists(), Limits: n.limits(), Secrets: n.Secrets, Headers: headersOf(n.Headers), Link: n.Link,
		Public: n.Public, PublicPorts: n.PublicPorts, Wake: n.Wake, PortHost: n.PortHost,
	}
}
