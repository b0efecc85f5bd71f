package gateway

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

	"github.com/miekg/dns"
	"golang.org/x/net/proxy"

	"ramet/internal/egress"
)

// forwardsPlainHTTP reports whether a target's requests go to the proxy as they are. Most refuse a tunnel to port 80.
func (o *outside) forwardsPlainHTTP(target egress.Target) bool {
	return !target.Addr.IsValid() && target.Port == httpPort && o.proxy.Scheme != "socks5"
}

func (o *outside) dialThroughProxy(ctx context.Context, target egress.Target) (stream, error) {
	conn, err := o.dialProxy(ctx)
	if err != nil {
		return nil, errors.New("the upstream proxy cannot be reached: " + explain(err))
	}
	defer context.AfterFunc(ctx, conn.Reset)()
	host := target.Name
	if target.Addr.IsValid() {
		host = target.Addr.String()
	}
	switch address := net.JoinHostPort(host, strconv.Itoa(int(target.Port))); {
	case o.proxy.Scheme == "socks5":
		err = o.askSOCKS(conn, address)
	case !o.forwardsPlainHTTP(target):
		err = o.askHTTP(conn, address)
	}
	if err != nil {
		conn.Reset()
		return nil, errors.New("the upstream proxy: " + explain(err))
	}
	return conn, nil
}

func (o *outside) dialProxy(ctx context.Context) (stream, error) {
	port, _ := strconv.ParseUint(cmp.Or(o.proxy.Port(), map[string]string{"http": "80", "https": "443", "socks5": "1080"}[o.proxy.Scheme]), 10, 16)
	addresses, err := o.proxyAddresses(ctx)
	var conn stream
	for _, address := range addresses {
		if conn, err = dialSocket(ctx, netip.AddrPortFrom(address, uint16(port))); err == nil {
			break
		}
	}
	if err != nil || o.proxy.Scheme != "https" {
		return conn, err
	}
	secured := tls.Client(conn, &tls.Config{ServerName: o.proxy.Hostname(), RootCAs: o.roots})
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Reset()
		return nil, err
	}
	return securedStream{secured, conn}, nil
}

func (o *outside) proxyAddresses(ctx context.Context) (addresses []netip.Addr, err error) {
	host := o.proxy.Hostname()
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	} else if host == "localhost" {
		return []netip.Addr{egress.HostLoopback}, nil
	}
	reply, err := o.ask(ctx, host, dns.TypeA)
	if err != nil {
		return nil, err
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok {
			address, _ := netip.AddrFromSlice(a.A.To4())
			addresses = append(addresses, address)
		}
	}
	if addresses == nil {
		err = errors.New("its name has no address")
	}
	return addresses, err
}

type securedStream struct {
	*tls.Conn
	under stream
}

func (s securedStream) Reset() { s.under.Reset() }

// dialled hands the SOCKS client a connection that is already made.
type dialled struct{ net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d, nil }

func (dialled) Close() error { return nil }

func (o *outside) askSOCKS(conn net.Conn, address string) error {
	client, err := proxy.FromURL(o.proxy, dialled{conn})
	if err == nil {
		_, err = client.Dial("tcp", address)
	}
	return err
}

func (o *outside) proxyHeader() http.Header {
	if o.proxy.User == nil {
		return nil
	}
	password, _ := o.proxy.User.Password()
	return http.Header{"Proxy-Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(o.proxy.User.Username()+":"+password))}}
}

func (o *outside) askHTTP(conn net.Conn, address string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: o.proxyHeader()}
	if err := request.Write(conn); err != nil {
		return err
	}
	// A byte at a time, since what follows the head is the guest's.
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
