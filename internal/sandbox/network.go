package sandbox

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"ramet/internal/guest/client"
	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
	"ramet/internal/sys/errdefs"
)

// Network is a sandbox's own say on its traffic. Its zero value reaches the public internet, and has private ports.
type Network struct {
	// Disabled leaves no way out at all. Port URLs still work.
	Disabled bool `json:"disabled,omitempty"`
	egress.Lists
	traffic.Limits
	Secrets []string `json:"secrets,omitempty"`
	Headers []Header `json:"headers,omitempty"`
	// Link names a private network of the project's.
	Link string `json:"link,omitempty"`

	// Public opens all port URLs to anyone, and PublicPorts some.
	Public      bool  `json:"public,omitempty"`
	PublicPorts []int `json:"public_ports,omitempty"`
	// PublicUnasked says that Public is only a protocol's default, which not every server allows.
	PublicUnasked bool `json:"public_unasked,omitempty"`
	// Wake lets a request to a port resume it.
	Wake bool `json:"wake,omitempty"`
	// PortHost replaces the Host of those requests. PortSlot in it stands for the port.
	PortHost string `json:"port_host,omitempty"`
}

// Header is set by the gateway in the HTTPS requests for a host. Only those of the host that fits best apply.
type Header struct {
	// Host is a domain or *.domain.
	Host string `json:"host"`
	Name string `json:"name"`
	// Value may name secrets. It is stored only as Sealed.
	Value  string `json:"value,omitempty"`
	Sealed []byte `json:"sealed,omitempty"`
}

// IsFor reports whether it sets a header for a host.
func (h Header) IsFor(host, name string) bool {
	return strings.EqualFold(h.Host, host) && strings.EqualFold(h.Name, name)
}

// HasSecrets reports whether the gateway opens some of the sandbox's TLS.
func (n Network) HasSecrets() bool { return len(n.Secrets)+len(n.Headers) > 0 }

// PortSlot is where PortHost takes the port.
const PortSlot = "{port}"

// Limits on a sandbox's network.
const (
	MaxSecrets     = 32
	MaxPublicPorts = 100
	MaxHeaders     = 100
)

// SecretPlaceholder is what a sandbox finds in the variable of a secret's name.
const SecretPlaceholder = "ramet-gateway-adds-this-secret"

var validHost = regexp.MustCompile(`^[A-Za-z0-9.:\[\]_-]{1,260}$`)

func (n Network) check() error {
	switch _, err := egress.NewLayer("", "network.", n.Lists, nil); {
	case err != nil:
		return err
	case len(n.Secrets) > MaxSecrets:
		return errdefs.Field("network.secrets", "names %d, and the limit is %d", len(n.Secrets), MaxSecrets)
	case len(n.Headers) > MaxHeaders:
		return errdefs.Field("network.rules", "set %d headers, and the limit is %d", len(n.Headers), MaxHeaders)
	case n.Link != "" && !validName.MatchString(n.Link):
		return errdefs.Field("network.link", "must be up to 63 letters, digits, dots, dashes and underscores, and begin with a letter or digit")
	case len(n.PublicPorts) > MaxPublicPorts || slices.ContainsFunc(n.PublicPorts, func(port int) bool { return port < 1 || port > 65535 }):
		return errdefs.Field("network.public_ports", "must be up to %d ports, each from 1 to 65535", MaxPublicPorts)
	case n.PortHost != "" && !validHost.MatchString(strings.ReplaceAll(n.PortHost, PortSlot, "1")):
		return errdefs.Field("network.port_host", "%.100q is not a host, such as localhost:%s", n.PortHost, PortSlot)
	}
	return n.Check("network.")
}

// IsPublic reports whether the sandbox has opened a port to anyone.
func (n Network) IsPublic(port uint16) bool {
	return n.Public || slices.Contains(n.PublicPorts, int(port))
}

// commandEnv has a stand-in for each secret, since many programs insist on the variable.
func (r *Record) commandEnv() map[string]string {
	if len(r.Network.Secrets) == 0 {
		return r.Env
	}
	env := make(map[string]string)
	for _, name := range r.Network.Secrets {
		env[name] = SecretPlaceholder
	}
	maps.Copy(env, r.Env)
	return env
}

func (m *Manager) checkNetwork(ctx context.Context, project string, old, wanted Network) error {
	if err := wanted.check(); err != nil {
		return err
	}
	return m.config.Gateway.Check(ctx, project, old, wanted)
}

// SetNetwork changes a running or paused sandbox's settings. When it returns,
// the connections that they forbid are cut. If it fails, the old ones hold.
func (m *Manager) SetNetwork(ctx context.Context, project, id string, edit func(*Network) error) (record Record, err error) {
	apart := false
	store := func(before Record, prepare func() error) error {
		wanted := before.Network
		if err := edit(&wanted); err != nil {
			return err
		}
		record = before
		record.Network = m.config.Gateway.Seal(project, wanted)
		if err := m.checkNetwork(ctx, project, before.Network, wanted); err != nil {
			return err
		}
		if err := m.checkHome(ctx, record); err != nil && !isDeclined(err) {
			return err
		} else if apart = err != nil; apart && before.State == Running {
			return nil
		} else if err := prepare(); err != nil {
			return err
		}
		return m.config.Store.CommitSandboxes(context.WithoutCancel(ctx), &record)
	}
	err = m.change(ctx, project, id, func(in *instance) error {
		if err := store(in.record, func() error { return m.trustForNewSecrets(in, record.Network) }); err != nil {
			return err
		} else if apart { // Its new link is on another node.
			return m.pauseAs(in, record, false, Moved, "it joins a link")
		}
		m.setRecord(in, record)
		m.config.Gateway.Update(record)
		return nil
	}, func(paused Record) error { return store(paused, func() error { return nil }) })
	if err == nil && apart && record.State == Running {
		m.handOn(record)
		return m.Get(ctx, project, record.ID)
	}
	return record, err
}

// trustForNewSecrets asks nothing of the guest otherwise, which so cannot hold up its own confinement.
func (m *Manager) trustForNewSecrets(in *instance, wanted Network) error {
	if !wanted.HasSecrets() || in.record.Network.HasSecrets() {
		return nil
	}
	if <-in.connected; in.agent == nil {
		return errAgentSilent
	}
	return m.trust(in.agent, wanted)
}

// trust gives a guest the certificates that its network calls for. Most need none.
func (m *Manager) trust(agent *client.Client, network Network) error {
	certificates := m.config.Gateway.Certificates(network)
	if certificates == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.config.SilenceLimit)
	defer cancel()
	return agent.Trust(ctx, certificates)
}

// tryToTrust is for a sandbox that must run all the same, as one with a full disk must.
func (m *Manager) tryToTrust(agent *client.Client, record Record) {
	if err := m.trust(agent, record.Network); err != nil && m.ctx.Err() == nil {
		m.config.Log.Warn("a sandbox lacks the gateway's certificates", "id", record.ID, "error", err)
	}
}

// Traffic returns a sandbox's record of connections, which outlasts it as long as its own record does.
func (m *Manager) Traffic(ctx context.Context, project, id string) ([]traffic.Entry, error) {
	record, err := m.config.Store.Sandbox(ctx, project, id)
	if errdefs.Is(err, errdefs.NotFound) {
		return nil, errdefs.New(errdefs.NotFound, "there is no sandbox %.40q", id)
	} else if err != nil {
		return nil, err
	}
	return m.config.Gateway.Traffic(ctx, record.ID)
}

// Dial connects to a port inside a sandbox. It resumes a paused one only if wake is set.
func (m *Manager) Dial(ctx context.Context, project, id string, port uint16, wake bool) (traffic.Stream, error) {
	g, err := m.guest(ctx, project, id, wake)
	if err != nil {
		return nil, err
	}
	connection, err := g.Dial(ctx, port)
	err = g.Explain(err)
	if metered := m.config.Gateway.MeterPort(g.instance.machine.ID(), port, connection, err); err == nil {
		return metered, nil
	}
	return nil, err
}
