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

// Transport is for what the server fetches for a project. It reaches what that project's
// sandboxes could, and the hosts that the operator has named for the purpose.
func (s *Service) Transport(project string, trustedHosts ...string) *http.Transport {
	s.mu.Lock()
	way, _ := upstream.New(s.settings.Uplink, upstream.SystemRoots()) // The gateway has started with it.
	s.mu.Unlock()
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: way.Roots}, ForceAttemptHTTP2: true, DisableCompression: true,
		TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: 2 * time.Minute, MaxResponseHeaderBytes: 256 << 10,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			host, portText, _ := net.SplitHostPort(address)
			port, _ := strconv.ParseUint(portText, 10, 16)
			return dialChecked(ctx, way, s.policyOf(project), slices.Contains(trustedHosts, address) || slices.Contains(trustedHosts, host), host, uint16(port))
		},
	}
}

func (s *Service) policyOf(project string) egress.Policy {
	server, _ := s.config.Ceiling.Layer("server", "") // Both were checked.
	own, _ := s.Ceiling(project).Layer("project", "")
	return egress.Policy{server, own}
}

func dialChecked(ctx context.Context, way *upstream.Uplink, policy egress.Policy, trusted bool, host string, port uint16) (_ net.Conn, err error) {
	refused := func(reason string) error {
		return errdefs.New(errdefs.PermissionDenied, "the egress rules close %s: %s", net.JoinHostPort(host, strconv.Itoa(int(port))), reason)
	}
	name, addresses := egress.CleanName(host), []netip.Addr{{}}
	literal, notLiteral := netip.ParseAddr(host)
	switch refusal := policy.CheckName(name); {
	case notLiteral == nil:
		addresses[0] = literal.Unmap()
	case name == "localhost" || name == egress.HostName:
		addresses[0] = egress.HostLoopback
	case name == "":
		return nil, refused("it is not the name of a host")
	case refusal != "" && !trusted:
		return nil, refused(refusal)
	case !way.ProxyResolves || policy.OpensName(name):
		if addresses, err = way.Addresses(ctx, name); err != nil {
			return nil, err
		}
	}
	for _, address := range addresses {
		target := way.Target(name, address, port)
		verdict := policy.Check(target)
		if verdict.Refusal != "" && !trusted {
			err = refused(verdict.Refusal)
			continue
		}
		var conn net.Conn
		if conn, err = way.Tunnel(ctx, target, target.IsClosedByDefault()); err == nil {
			return conn, nil
		}
	}
	return nil, err
}
