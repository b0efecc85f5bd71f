package gateway

import (
	"cmp"
	"net/netip"
	"slices"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
)

// plan is what one sandbox may do. It never changes once it is in force.
type plan struct {
	sandboxID string
	// closed, if set, is why nothing at all may be reached.
	closed  string
	policy  egress.Policy
	limits  traffic.Limits
	secrets []secret

	link, name string
	// address is the sandbox's own in its link.
	address netip.Addr
}

type secret struct {
	control.Secret
	hosts, except []egress.Rule
}

func (g *gateway) newPlan(plug *control.Plug) *plan {
	p := &plan{sandboxID: plug.SandboxID, limits: plug.Limits, link: plug.Link, name: plug.Name}
	project, projectErr := plug.Ceiling.Layer("project", "")
	own, ownErr := egress.NewLayer("sandbox", "", plug.Lists, nil)
	p.policy = egress.Policy{g.outside.Load().ceiling, project, own}
	for _, s := range plug.Secrets {
		hosts, _ := egress.ParseRules("", s.Hosts) // With none it is never used.
		except, _ := egress.ParseRules("", s.Except)
		p.secrets = append(p.secrets, secret{s, hosts, except})
	}
	if err := cmp.Or(projectErr, ownErr); err != nil {
		p.closed, p.link = "its stored rules cannot be read: "+err.Error(), ""
	} else if plug.Disabled {
		p.closed, p.link = "the sandbox has no network", ""
	}
	return p
}

func (p *plan) secretsFor(name string, port uint16) (bound []secret) {
	for _, s := range p.secrets {
		if fits := func(r egress.Rule) bool { return r.HasPort(port) && r.HasName(name) }; slices.ContainsFunc(s.hosts, fits) && !slices.ContainsFunc(s.except, fits) {
			bound = append(bound, s)
		}
	}
	return bound
}

func (p *plan) hasSecretsOn(port uint16) bool {
	return slices.ContainsFunc(p.secrets, func(s secret) bool {
		return slices.ContainsFunc(s.hosts, func(r egress.Rule) bool { return r.HasPort(port) })
	})
}
