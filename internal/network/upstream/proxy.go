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

// ForwardsPlainHTTP reports whether a target's requests go to the proxy as they are. Most refuse a tunnel to port 80.
func (o *Uplink) ForwardsPlainHTTP(target egress.Target) bool {
	return o.Proxy != nil && !target.Addr.IsValid() && target.Port == 80 && o.Proxy.Scheme != "socks5"
}

func (o *Uplink) dialThroughProxy(ctx context.Context, target egress.Target, tunnel bool) (Stream, error) {
	conn, err := o.dialProxy(ctx)
	if err != nil {
		return nil, errors.New("the upstream proxy cannot be reached: " + Explain(err))
	}
	defer context.AfterFunc(ctx, conn.Reset)()
	host := target.Name
	if target.Addr.IsValid() {
		host = target.Addr.String()
	}
	switch address := net.JoinHostPort(host, strconv.Itoa(int(target.Port))); {
	case o.Proxy.Scheme == "socks5":
		err = o.askSOCKS(conn, address)
	case tunnel:
		err = o.askHTTP(conn, address)
	}
	if err != nil {
		conn.Reset()
		return nil, errors.New("the upstream proxy: " + Explain(err))
	}
	return conn, nil
}

func (o *Uplink) dialProxy(ctx context.Context) (Stream, error) {
	port, _ := strconv.ParseUint(cmp.Or(o.Proxy.Port(), map[string]string{"http": "80", "https": "443", "socks5": "1080"}[o.Proxy.Scheme]), 10, 16)
	addresses, err := o.proxyAddresses(ctx)
	var conn Stream
	for _, address := range addresses {
		if conn, err = dialSocket(ctx, netip.AddrPortFrom(address, uint16(port))); err == nil {
			break
		}
	}
	if err != nil || o.Proxy.Scheme != "https" {
		return conn, err
	}
	secured := tls.Client(conn, &tls.Config{ServerName: o.Proxy.Hostname(), RootCAs: o.Roots})
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Reset()
		return nil, err
	}
	return securedStream{secured, conn}, nil
}

func (o *Uplink) proxyAddresses(ctx context.Context) (addresses []netip.Addr, err error) {
	host := o.Proxy.Hostname()
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	} else if host == "localhost" {
		return []netip.Addr{egress.HostLoopback}, nil
	}
	return o.Addresses(ctx, host)
}

type securedStream struct {
	*tls.Conn
	under Stream
}

func (s securedStream) Reset() { s.under.Reset() }

func (s securedStream) SyscallConn() (syscall.RawConn, error) {
	return s.under.(syscall.Conn).SyscallConn()
}

// dialled hands the SOCKS client a connection that is already made.
type dialled struct{ net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d, nil }

func (dialled) Close() error { return nil }

func (o *Uplink) askSOCKS(conn net.Conn, address string) error {
	client, err := proxy.FromURL(o.Proxy, dialled{conn})
	if err == nil {
		_, err = client.Dial("tcp", address)
	}
	return err
}

// ProxyHeader has the proxy's password, if there is one.
func (o *Uplink) ProxyHeader() http.Header {
	if o.Proxy.User == nil {
		return nil
	}
	password, _ := o.Proxy.User.Password()
	return http.Header{"Proxy-Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(o.Proxy.User.Username()+":"+password))}}
}

func (o *Uplink) askHTTP(conn net.Conn, address string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: o.ProxyHeader()}
	if err := request.Write(conn); err != nil {
		return err
	}
	// A byte at a time, since what follows the head is the caller's.
	var head []byte
	for one := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) && len(head) < 16<<10; head = append(head, one[0]) {
		if _, err := io.ReadFull(conn, one); err != nil {
			return err
		}
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered %d", response.StatusCode)
	}
	return err
}
