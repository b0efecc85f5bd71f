// Package upstream is the host's way out, as the operator has described it: its resolvers, its proxy and the certificates that it trusts.
package upstream

import (
	"context"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
)

// Settings describe an uplink.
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

// Uplink looks names up and dials. It leaves the policy to its caller.
type Uplink struct {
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

// New leaves roots as they are.
func New(settings Settings, roots *x509.CertPool) (o *Uplink, err error) {
	o = &Uplink{Settings: settings, Roots: roots.Clone()}
	if o.Roots.AppendCertsFromPEM(settings.ExtraRoots); settings.ProxyURL != "" {
		o.Proxy, err = url.Parse(settings.ProxyURL)
	}
	return o, err
}

// Target describes an address for a policy. That is missing if the proxy is to look the name up.
func (o *Uplink) Target(name string, address netip.Addr, port uint16) egress.Target {
	onHost := address.Is4() && isOwnAddress(address)
	return egress.Target{Name: name, Addr: address, Port: port, OnHost: onHost, API: onHost && port == o.APIPort}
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

// Ask puts a question of its own making, so that nothing but the name leaves.
func (o *Uplink) Ask(ctx context.Context, name string, kind uint16) (reply *dns.Msg, err error) {
	err = errors.New("the host has no resolver")
	for _, resolver := range slices.Repeat(o.Resolvers, 2) {
		query := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).SetEdns0(1232, false)
		if reply, _, err = (&dns.Client{Timeout: 2 * time.Second}).ExchangeContext(ctx, query, resolver); err == nil && reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp", Timeout: 2 * time.Second}).ExchangeContext(ctx, query, resolver)
		}
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			break
		}
	}
	return reply, err
}

// Addresses returns a name's, of IPv4.
func (o *Uplink) Addresses(ctx context.Context, name string) (addresses []netip.Addr, err error) {
	reply, err := o.Ask(ctx, name, dns.TypeA)
	if err != nil {
		return nil, err
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok && a.A.To4() != nil {
			addresses = append(addresses, netip.AddrFrom4([4]byte(a.A.To4())))
		}
	}
	if addresses == nil {
		err = fmt.Errorf("%s has no address", name)
	}
	return addresses, err
}

// Tunnel connects to exactly the target that was checked.
func (o *Uplink) Tunnel(ctx context.Context, target egress.Target, direct bool) (Stream, error) {
	if o.Proxy != nil && !direct {
		return o.dialThroughProxy(ctx, target, true)
	} else if !target.Addr.IsValid() {
		return nil, errors.New("it has no address")
	}
	return dialSocket(ctx, netip.AddrPortFrom(target.Addr, target.Port))
}

// Dial is Tunnel, but where ForwardsPlainHTTP holds it returns a connection to the proxy itself.
func (o *Uplink) Dial(ctx context.Context, target egress.Target, direct bool) (Stream, error) {
	if o.ForwardsPlainHTTP(target) {
		return o.dialThroughProxy(ctx, target, false)
	}
	return o.Tunnel(ctx, target, direct)
}

func dialSocket(ctx context.Context, address netip.AddrPort) (Stream, error) {
	// DialTCP would bind first, and so take a port from all the host's other connections, wherever they go.
	conn, err := (&net.Dialer{KeepAlive: time.Minute}).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	return traffic.NewSocket(conn.(*net.TCPConn)), nil
}

// isOwnAddress asks the kernel where a packet for an address would go, which
// covers every interface, at this moment. If it cannot say, the address counts as the host's.
func isOwnAddress(address netip.Addr) bool {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	type message struct {
		Header      unix.NlMsghdr
		Route       unix.RtMsg
		Attribute   unix.RtAttr
		Destination [4]byte
	}
	request, _ := binary.Append(nil, binary.NativeEndian, message{
		unix.NlMsghdr{Len: uint32(binary.Size(message{})), Type: unix.RTM_GETROUTE, Flags: unix.NLM_F_REQUEST},
		unix.RtMsg{Family: unix.AF_INET, Dst_len: 32}, unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: unix.RTA_DST}, address.As4(),
	})
	if _, err := unix.Write(fd, request); err != nil {
		return true
	}
	var answer message
	raw := make([]byte, 512)
	if _, err := unix.Read(fd, raw); err != nil {
		return true
	}
	_, _ = binary.Decode(raw, binary.NativeEndian, &answer) // It is long enough.
	if answer.Header.Type == unix.NLMSG_ERROR {
		failure := unix.Errno(-int32(binary.NativeEndian.Uint32(raw[unix.SizeofNlMsghdr:])))
		return !slices.Contains([]unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, failure) // These say that it has no route.
	}
	return answer.Route.Type == unix.RTN_LOCAL || answer.Route.Type == unix.RTN_BROADCAST
}
