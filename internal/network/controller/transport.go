package controller

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/upstream"
	"ramet/internal/sys/errdefs"
)

const dialTimeout = 30 * time.Second

// Transport is for the requests that the server itself makes for a project, such as pulls and webhooks.
// It reaches what the project's sandboxes could, and the hosts that the operator has named for the purpose.
func (s *Service) Transport(project string, trustedHosts ...string) *http.Transport {
	s.mu.Lock()
	dialer, _ := upstream.New(s.settings.Upstream, upstream.SystemRoots()) // The gateway has started with these settings.
	s.mu.Unlock()
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		host, portText, _ := net.SplitHostPort(address) // net/http has put the address together.
		port, _ := strconv.ParseUint(portText, 10, 16)
		attempt := checkedDial{
			dialer:  dialer,
			policy:  s.operatorPolicy(project),
			host:    host,
			port:    uint16(port),
			trusted: host != egress.AnyUnguardedHost && slices.Contains(trustedHosts, host),

			trustsUnguarded: slices.Contains(trustedHosts, egress.AnyUnguardedHost),
		}
		return attempt.connect(ctx)
	}
	return &http.Transport{
		DialContext:            dial,
		TLSClientConfig:        &tls.Config{RootCAs: dialer.Roots},
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		ResponseHeaderTimeout:  2 * time.Minute,
		MaxResponseHeaderBytes: 256 << 10,
	}
}

// checkedDial is one connection of the server under a project's egress rules.
type checkedDial struct {
	dialer *upstream.Dialer
	policy egress.Policy
	host   string
	port   uint16
	// trusted exempts the host from the rules.
	trusted bool
	// trustsUnguarded exempts each of its addresses that is not guarded.
	trustsUnguarded bool
}

// connect tries the host's addresses in turn, and returns the last error if none works.
func (d checkedDial) connect(ctx context.Context) (net.Conn, error) {
	name := egress.CleanName(d.host)
	addresses, err := d.resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	var lastErr error
	for _, address := range addresses {
		target := d.dialer.Target(name, address, d.port)
		isExempt := d.trusted || (d.trustsUnguarded && !target.IsGuarded())
		if refusal := d.policy.Check(target); refusal != "" && !isExempt {
			lastErr = d.refused(refusal)
			continue
		}
		conn, err := d.dialer.Tunnel(ctx, target, upstream.RouteTo(target))
		if err == nil {
			return conn, nil
		}
		lastErr = err
	}
	return nil, lastErr
}

// resolve returns one zero address if the upstream proxy is to look the name up.
func (d checkedDial) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if literal, err := netip.ParseAddr(d.host); err == nil {
		return []netip.Addr{literal.Unmap()}, nil
	}
	if name == "localhost" || name == egress.HostName {
		return []netip.Addr{egress.HostLoopback}, nil
	}
	if name == "" {
		return nil, d.refused("it is not the name of a host")
	}
	if refusal := d.policy.CheckName(name); refusal != "" && !d.trusted && !d.trustsUnguarded {
		return nil, d.refused(refusal)
	}
	if d.dialer.ProxyResolves && !d.policy.OpensName(name) {
		return []netip.Addr{{}}, nil
	}
	return d.dialer.Addresses(ctx, name)
}

func (d checkedDial) refused(reason string) error {
	address := net.JoinHostPort(d.host, strconv.Itoa(int(d.port)))
	return errdefs.New(errdefs.PermissionDenied, "the egress rules close %s: %s", address, reason)
}
