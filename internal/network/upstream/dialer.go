// Package upstream owns how the host reaches the outside: its resolvers, its proxy, and the certificates that it trusts.
// The gateway and the server's own requests both dial through it.
package upstream

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
)

// Settings are the operator's description of the way out.
type Settings struct {
	// Resolvers are addresses with ports.
	Resolvers []string `json:"resolvers"`
	APIPort   uint16   `json:"api_port"`
	// ProxyURL may be empty. With ProxyResolves the proxy is given names, which then are not looked up here.
	ProxyURL      string `json:"proxy_url,omitempty"`
	ProxyResolves bool   `json:"proxy_resolves,omitempty"`
	// ExtraRoots are certificates in PEM.
	ExtraRoots []byte `json:"extra_roots,omitempty"`
}

// Dialer looks names up and dials. It leaves the policy to its caller.
type Dialer struct {
	Settings
	Proxy *url.URL
	Roots *x509.CertPool
}

// Stream is a connection that both traffic.Join and net/http can use.
type Stream interface {
	net.Conn
	traffic.Stream
}

// SystemRoots returns the certificates that the host trusts.
func SystemRoots() *x509.CertPool {
	if roots, err := x509.SystemCertPool(); err == nil {
		return roots
	}
	return x509.NewCertPool()
}

// New returns a dialer that trusts roots and the settings' extra roots. It does not change roots.
func New(settings Settings, roots *x509.CertPool) (*Dialer, error) {
	d := &Dialer{Settings: settings, Roots: roots.Clone()}
	d.Roots.AppendCertsFromPEM(settings.ExtraRoots)
	if settings.ProxyURL == "" {
		return d, nil
	}
	proxy, err := url.Parse(settings.ProxyURL)
	if err != nil {
		return nil, err
	}
	d.Proxy = proxy
	return d, nil
}

// Route says whether a connection uses the upstream proxy.
type Route int

const (
	// ViaProxy uses the proxy if the host has one.
	ViaProxy Route = iota
	// Direct is for the host itself and its private networks, which are not behind the proxy.
	Direct
)

// RouteTo returns the route to a target that the egress rules allow.
func RouteTo(target egress.Target) Route {
	if target.IsClosedByDefault() {
		return Direct
	}
	return ViaProxy
}

// Target describes an address for a policy. The address is missing if the proxy is to look the name up.
func (d *Dialer) Target(name string, address netip.Addr, port uint16) egress.Target {
	onHost := address.Is4() && isOwnAddress(address)
	return egress.Target{Name: name, Addr: address, Port: port, OnHost: onHost, API: onHost && port == d.APIPort}
}

// Explain leaves out of an error what would differ with each attempt, or tell of the host.
func Explain(err error) string {
	for {
		wrapped, ok := errors.AsType[*net.OpError](err)
		if !ok {
			return fmt.Sprintf("%.200s", err)
		}
		err = wrapped.Err
	}
}

// Tunnel connects to exactly the target that was checked.
func (d *Dialer) Tunnel(ctx context.Context, target egress.Target, route Route) (Stream, error) {
	if d.Proxy != nil && route == ViaProxy {
		return d.tunnelThroughProxy(ctx, target)
	}
	if !target.Addr.IsValid() {
		return nil, errors.New("it has no address")
	}
	return dialSocket(ctx, netip.AddrPortFrom(target.Addr, target.Port))
}

// Dial is Tunnel, but where ForwardsPlainHTTP holds it returns a connection to the proxy itself.
func (d *Dialer) Dial(ctx context.Context, target egress.Target, route Route) (Stream, error) {
	if d.ForwardsPlainHTTP(target) {
		return d.dialProxy(ctx)
	}
	return d.Tunnel(ctx, target, route)
}

func dialSocket(ctx context.Context, address netip.AddrPort) (Stream, error) {
	// DialTCP would bind first, and so take a port from all the host's other connections, wherever they go.
	conn, err := (&net.Dialer{KeepAlive: time.Minute}).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	return traffic.NewSocket(conn.(*net.TCPConn)), nil
}
