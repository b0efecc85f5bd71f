package upstream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"syscall"

	"golang.org/x/net/proxy"

	"ramet/internal/network/egress"
)

// ForwardsPlainHTTP reports whether a target's requests go to the proxy as they are. Most proxies refuse a tunnel to port 80.
func (d *Dialer) ForwardsPlainHTTP(target egress.Target) bool {
	return d.Proxy != nil && !target.Addr.IsValid() && target.Port == 80 && d.Proxy.Scheme != "socks5"
}

func (d *Dialer) tunnelThroughProxy(ctx context.Context, target egress.Target) (Stream, error) {
	conn, err := d.dialProxy(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, conn.Reset)
	defer stop()
	host := target.Name
	if target.Addr.IsValid() {
		host = target.Addr.String()
	}
	connect := d.connectHTTP
	if d.Proxy.Scheme == "socks5" {
		connect = d.connectSOCKS
	}
	if err := connect(conn, net.JoinHostPort(host, strconv.Itoa(int(target.Port)))); err != nil {
		conn.Reset()
		return nil, errors.New("the upstream proxy: " + Explain(err))
	}
	return conn, nil
}

// dialProxy connects to the proxy itself.
func (d *Dialer) dialProxy(ctx context.Context) (Stream, error) {
	conn, err := d.dialProxySocket(ctx)
	if err != nil {
		return nil, errProxyUnreachable(err)
	}
	if d.Proxy.Scheme != "https" {
		return conn, nil
	}
	secured := tls.Client(conn, &tls.Config{ServerName: d.Proxy.Hostname(), RootCAs: d.Roots})
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Reset()
		return nil, errProxyUnreachable(err)
	}
	return tlsStream{Conn: secured, under: conn}, nil
}

func errProxyUnreachable(cause error) error {
	return errors.New("the upstream proxy cannot be reached: " + Explain(cause))
}

var defaultProxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080"}

// dialProxySocket tries the proxy's addresses in turn.
func (d *Dialer) dialProxySocket(ctx context.Context) (conn Stream, err error) {
	port, _ := strconv.ParseUint(cmp.Or(d.Proxy.Port(), defaultProxyPorts[d.Proxy.Scheme]), 10, 16) // A bad port fails to connect.
	addresses, err := d.proxyAddresses(ctx)
	if err != nil {
		return nil, err
	}
	for _, address := range addresses {
		conn, err = dialSocket(ctx, netip.AddrPortFrom(address, uint16(port)))
		if err == nil {
			break
		}
	}
	return conn, err
}

func (d *Dialer) proxyAddresses(ctx context.Context) (addresses []netip.Addr, err error) {
	host := d.Proxy.Hostname()
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if host == "localhost" {
		return []netip.Addr{egress.HostLoopback}, nil
	}
	return d.Addresses(ctx, host)
}

type tlsStream struct {
	*tls.Conn
	under Stream
}

func (s tlsStream) Reset() { s.under.Reset() }

func (s tlsStream) SyscallConn() (syscall.RawConn, error) {
	return s.under.(syscall.Conn).SyscallConn()
}

// existingConn hands the SOCKS client a connection that is already made.
type existingConn struct{ net.Conn }

func (d existingConn) Dial(_, _ string) (net.Conn, error) { return d, nil }

func (existingConn) Close() error { return nil }

func (d *Dialer) connectSOCKS(conn net.Conn, address string) error {
	client, err := proxy.FromURL(d.Proxy, existingConn{conn})
	if err != nil {
		return err
	}
	_, err = client.Dial("tcp", address)
	return err
}

// ProxyHeader has the proxy's password, if there is one.
func (d *Dialer) ProxyHeader() http.Header {
	if d.Proxy.User == nil {
		return nil
	}
	password, _ := d.Proxy.User.Password()
	credentials := base64.StdEncoding.EncodeToString([]byte(d.Proxy.User.Username() + ":" + password))
	return http.Header{"Proxy-Authorization": {"Basic " + credentials}}
}

func (d *Dialer) connectHTTP(conn net.Conn, address string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: d.ProxyHeader()}
	if err := request.Write(conn); err != nil {
		return err
	}
	head, err := readResponseHead(conn)
	if err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request)
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}

// readResponseHead reads a byte at a time, since what follows the head belongs to the tunnel.
func readResponseHead(conn net.Conn) ([]byte, error) {
	const maxHeadBytes = 16 << 10
	var head []byte
	next := make([]byte, 1)
	for len(head) < maxHeadBytes {
		if _, err := io.ReadFull(conn, next); err != nil {
			return nil, err
		}
		head = append(head, next[0])
		if bytes.HasSuffix(head, []byte("\n\r\n")) || bytes.HasSuffix(head, []byte("\n\n")) {
			break
		}
	}
	return head, nil
}
