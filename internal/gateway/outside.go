package gateway

import (
	"context"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"ramet/internal/egress"
	"ramet/internal/gateway/control"
	"ramet/internal/traffic"
)

// outside is the host's network, as the operator has described it.
type outside struct {
	ceiling       egress.Layer
	resolvers     []string
	apiPort       uint16
	proxy         *url.URL
	proxyResolves bool
	roots         *x509.CertPool
	authority     *authority
}

func systemRoots() *x509.CertPool {
	if roots, err := x509.SystemCertPool(); err == nil {
		return roots
	}
	return x509.NewCertPool()
}

func newOutside(settings *control.Settings, roots *x509.CertPool) (*outside, error) {
	o := &outside{resolvers: settings.Resolvers, apiPort: settings.APIPort, proxyResolves: settings.ProxyResolves, roots: roots.Clone()}
	o.roots.AppendCertsFromPEM(settings.ExtraRoots)
	var ceilingErr, authorityErr, proxyErr error
	o.ceiling, ceilingErr = settings.Ceiling.Layer("server", "")
	o.authority, authorityErr = newAuthority(settings.Authority, settings.AuthorityKey)
	if settings.Proxy != "" {
		o.proxy, proxyErr = url.Parse(settings.Proxy)
	}
	return o, errors.Join(ceilingErr, authorityErr, proxyErr)
}

// ask puts a question of the gateway's own making, so that nothing but the name leaves.
func (o *outside) ask(ctx context.Context, name string, kind uint16) (reply *dns.Msg, err error) {
	err = errors.New("the host has no resolver")
	for _, resolver := range slices.Repeat(o.resolvers, 2) {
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

// dial connects to exactly the target that was checked.
func (o *outside) dial(ctx context.Context, target egress.Target, direct bool) (stream, error) {
	if o.proxy != nil && !direct {
		return o.dialThroughProxy(ctx, target)
	}
	return dialSocket(ctx, netip.AddrPortFrom(target.Addr, target.Port))
}

func dialSocket(ctx context.Context, address netip.AddrPort) (stream, error) {
	conn, err := (&net.Dialer{KeepAlive: time.Minute}).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if err != nil {
		return nil, err
	}
	return traffic.NewSocket(conn), nil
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
