package gateway

import (
	"cmp"
	"crypto/x509"
	"net/netip"
	"slices"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// hostConfig is what the operator has set for all sandboxes.
type hostConfig struct {
	*upstream.Dialer
	ceiling   egress.Layer
	authority *authority
}

func newHostConfig(settings *control.Settings, roots *x509.CertPool) (*hostConfig, error) {
	dialer, err := upstream.New(settings.Upstream, roots)
	if err != nil {
		return nil, err
	}
	ceiling, err := settings.Ceiling.Layer("server", "")
	if err != nil {
		return nil, err
	}
	authority, err := newAuthority(settings.Authority, settings.AuthorityKey)
	if err != nil {
		return nil, err
	}
	return &hostConfig{Dialer: dialer, ceiling: ceiling, authority: authority}, nil
}

// sandboxConfig is a control.NetworkConfig with its rules compiled. It never changes once it is in force.
type sandboxConfig struct {
	sandboxID string
	// blocked, if set, is the reason why nothing at all may be reached.
	blocked string
	// isDropped says that the budget had no room for the rules and secrets, so the server must send them again.
	isDropped bool
	policy    egress.Policy
	limits    traffic.Limits
	secrets   []secret

	// network is the sandbox's private network, if it has one. The other members know the sandbox by name and address.
	network string
	name    string
	address netip.Addr
}

// secret is a control.Secret with its hosts compiled.
type secret struct {
	control.Secret
	hosts, except []egress.Rule
}

func (g *gateway) compile(config *control.NetworkConfig) *sandboxConfig {
	compiled := &sandboxConfig{sandboxID: config.SandboxID, limits: config.Limits, name: config.Name}
	project, projectErr := config.Ceiling.Layer("project", "")
	own, ownErr := egress.NewLayer("sandbox", "", config.Lists, nil)
	compiled.policy = egress.Policy{g.host.Load().ceiling, project, own}
	for _, s := range config.Secrets {
		hosts, _ := egress.ParseRules("", s.Hosts) // A secret without hosts is never used.
		except, _ := egress.ParseRules("", s.Except)
		compiled.secrets = append(compiled.secrets, secret{Secret: s, hosts: hosts, except: except})
	}
	switch {
	case projectErr != nil:
		compiled.blocked = "its stored rules cannot be read: " + projectErr.Error()
	case ownErr != nil:
		compiled.blocked = "its stored rules cannot be read: " + ownErr.Error()
	case config.Disabled:
		compiled.blocked = "the sandbox has no network"
	default:
		compiled.network = config.Link
	}
	return compiled
}

// label is what the flow logs of the other members call the sandbox.
func (c *sandboxConfig) label() string { return cmp.Or(c.name, c.sandboxID) }

// secretsFor returns the secrets that go into the requests for a host.
func (c *sandboxConfig) secretsFor(name string, port uint16) []secret {
	matches := func(r egress.Rule) bool { return r.HasPort(port) && r.HasName(name) }
	var bound []secret
	for _, s := range c.secrets {
		if slices.ContainsFunc(s.hosts, matches) && !slices.ContainsFunc(s.except, matches) {
			bound = append(bound, s)
		}
	}
	return bound
}

func (c *sandboxConfig) hasSecretsOn(port uint16) bool {
	for _, s := range c.secrets {
		if slices.ContainsFunc(s.hosts, func(r egress.Rule) bool { return r.HasPort(port) }) {
			return true
		}
	}
	return false
}
