package sandbox

import (
	"maps"
	"slices"
	"strings"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/lazyregexp"
)

// Network is a sandbox's own say on its traffic. Its zero value reaches the public internet, and has private ports.
type Network struct {
	// Disabled leaves no way out at all. Port URLs still work.
	Disabled bool `json:"disabled,omitempty"`
	egress.Lists
	traffic.Limits
	Secrets []string `json:"secrets,omitempty"`
	Headers []Header `json:"headers,omitempty"`
	// BindsSecrets is set only in a request, by a caller who may change secrets. Headers may then name secrets that have
	// no hosts yet. If the request succeeds, those secrets are bound to the hosts that the headers send them to.
	BindsSecrets bool `json:"-"`
	// Link names a private network of the project's.
	Link string `json:"link,omitempty"`

	// Public opens all port URLs to anyone, and PublicPorts some.
	Public      bool  `json:"public,omitempty"`
	PublicPorts []int `json:"public_ports,omitempty"`
	// PublicUnasked says that Public is only a protocol's default, which not every server allows.
	PublicUnasked bool `json:"public_unasked,omitempty"`
	// Wake lets a request to a port resume the sandbox.
	Wake bool `json:"wake,omitempty"`
	// PortHost replaces the Host of those requests. PortSlot in it stands for the port.
	PortHost string `json:"port_host,omitempty"`
}

// Header is set by the gateway in the HTTPS requests for a host. Only the headers of the host that fits best apply.
type Header struct {
	// Host is a domain or *.domain.
	Host string `json:"host"`
	Name string `json:"name"`
	// Value may name secrets. It is stored only as Sealed.
	Value  string `json:"value,omitempty"`
	Sealed []byte `json:"sealed,omitempty"`
}

// IsFor reports whether this is a header's rule for a host.
func (h Header) IsFor(host, name string) bool {
	return strings.EqualFold(h.Host, host) && strings.EqualFold(h.Name, name)
}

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

var validHost = lazyregexp.New(`^[A-Za-z0-9.:\[\]_-]{1,260}$`)

// Validate refuses settings that no project could have. Gateway.Check knows what one project may have.
func (n Network) Validate() error {
	if _, err := egress.NewLayer("", "network.", n.Lists, nil); err != nil {
		return err
	}
	isNoPort := func(port int) bool { return port < 1 || port > 65535 }
	switch {
	case len(n.Secrets) > MaxSecrets:
		return errdefs.Field("network.secrets", "names %d, and the limit is %d", len(n.Secrets), MaxSecrets)
	case len(n.Headers) > MaxHeaders:
		return errdefs.Field("network.rules", "set %d headers, and the limit is %d", len(n.Headers), MaxHeaders)
	case n.Link != "" && !validName.MatchString(n.Link):
		return errdefs.Field("network.link", "must be up to 63 letters, digits, dots, dashes and underscores, and begin with a letter or digit")
	case len(n.PublicPorts) > MaxPublicPorts || slices.ContainsFunc(n.PublicPorts, isNoPort):
		return errdefs.Field("network.public_ports", "must be up to %d ports, each from 1 to 65535", MaxPublicPorts)
	case n.PortHost != "" && !validHost.MatchString(strings.ReplaceAll(n.PortHost, PortSlot, "1")):
		return errdefs.Field("network.port_host", "%.100q is not a host, such as localhost:%s", n.PortHost, PortSlot)
	}
	return n.Check("network.")
}

// HasSecrets reports whether the gateway opens some of the sandbox's TLS.
func (n Network) HasSecrets() bool {
	return len(n.Secrets)+len(n.Headers) > 0
}

// IsPublic reports whether the sandbox has opened a port to anyone.
func (n Network) IsPublic(port uint16) bool {
	return n.Public || slices.Contains(n.PublicPorts, int(port))
}

// CommandEnv has the sandbox's variables, and a placeholder for each secret, since many programs insist on the variable.
func (r *Record) CommandEnv() map[string]string {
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
