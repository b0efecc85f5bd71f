package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/httpproxy"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// relay passes on a flow's HTTP requests one by one: to check the host that each
// names, or to put secrets in. All go to the address that was checked, whatever they name.
type relay struct {
	*flow
	// secured is the name under which the guest's TLS is ended here, if it is.
	secured   string
	transport *http.Transport
	// dialled has the connection that was made for the guest's, until it is taken.
	dialled  chan stream
	outgoing atomic.Int32
	upgraded atomic.Bool
	// proxyPassword is hidden from answers as a secret is.
	proxyPassword []secret
	// header is that of the guest's next request.
	header unfinishedHeader
}

// streamWindow is how much of one body can wait here under HTTP/2.
const streamWindow = 256 << 10

func (f *flow) serveHTTP(inner, outer stream, secured string) {
	if err := f.claim.Grow(relayCost); err != nil {
		f.cut(err.Error())
		return
	}
	outside := f.cable.outside.Load()
	r := &relay{flow: f, secured: secured, dialled: make(chan stream, 1)}
	r.dialled <- outer
	r.header.expect(1)
	defer f.claim.Watch(r.header.bytes)()
	f.mu.Lock()
	f.relayed = true
	f.mu.Unlock()
	defer r.dropDialled()
	// A server soon closes one that stays silent, which the transport would take for a failure.
	defer time.AfterFunc(time.Until(f.openedAt.Add(2*time.Second)), r.dropDialled).Stop()
	// What a guest leaves unread waits here, so HTTP/2's usual windows are far too wide.
	windows := &http.HTTP2Config{MaxConcurrentStreams: 32, MaxReadFrameSize: 64 << 10, MaxReceiveBufferPerConnection: 512 << 10, MaxReceiveBufferPerStream: streamWindow}
	r.transport = &http.Transport{
		DialContext: r.dial, TLSClientConfig: &tls.Config{RootCAs: outside.Roots}, TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true, HTTP2: windows,
		DisableCompression: secured == "", ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: maxHeaderBytes, MaxIdleConnsPerHost: 8,
	}
	defer r.transport.CloseIdleConnections()
	if secured == "" && outside.ForwardsPlainHTTP(f.target) {
		r.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy", User: outside.Proxy.User}) // dial knows the way.
		r.proxyPassword = []secret{{Secret: control.Secret{Hidden: []string{strings.TrimPrefix(outside.ProxyHeader().Get("Proxy-Authorization"), "Basic ")}}}}
	}
	ctx, closed := context.WithCancel(f.ctx)
	defer closed()
	var conn net.Conn = &servedConn{Conn: inner, relay: r, metered: f.metered(inner), header: &r.header, closed: closed}
	if secured != "" {
		conn = tls.Server(conn, &tls.Config{
			NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return outside.authority.issue(secured) },
		})
	}
	server := &http.Server{Handler: r, ErrorLog: httpproxy.Quiet, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true, HTTP2: windows}
	_ = server.Serve(&singleListener{conn: conn, done: ctx.Done()}) // It ends with the connection.
}

const maxHeaderBytes = 128 << 10

func (r *relay) dropDialled() {
	select {
	case unused := <-r.dialled:
		_ = unused.Close()
	default:
	}
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.header.expect(-1)
	defer r.header.expect(1)
	cost := messageCost(request.Header, request.ProtoMajor, request.ContentLength)
	cost[budget.Memory] += requestBytes + 4*int64(len(request.RequestURI)) // The target is copied as it is parsed and passed on.
	if err := r.claim.Grow(cost); err != nil {
		r.note(traffic.Refused, err.Error())
		http.Error(w, "Ramet's gateway refused this request: "+err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer func() { r.claim.Shrink(cost) }()
	name := egress.CleanName((&url.URL{Host: request.Host}).Hostname())
	if status, reason := r.check(request, name); reason != "" {
		http.Error(w, "Ramet's gateway refused this request: "+reason, status)
		return
	}
	var secrets []secret
	if r.secured != "" {
		secrets = r.cable.plan.Load().secretsFor(name, r.asked.Port())
	}
	whole := false
	defer func() {
		if !whole && request.ProtoMajor == 1 {
			r.cancel() // An answer may have no other way to say that it was cut off.
		}
	}()
	httpproxy.Route{
		Transport: expectingTransport{r.transport},
		Rewrite:   func(p *httputil.ProxyRequest) { r.rewrite(p, name, secrets) },
		Vet: func(response *http.Response) {
			more := messageCost(response.Header, response.ProtoMajor, response.ContentLength)
			if err := r.claim.Grow(more); err != nil {
				r.cut(err.Error())
			} else {
				cost[budget.Memory] += more[budget.Memory]
			}
			r.upgraded.Store(response.StatusCode == http.StatusSwitchingProtocols)
			hideSecrets(response, slices.Concat(secrets, r.proxyPassword))
		},
		Fail: func(err error) {
			reason := "the server's answer was broken" // Its text could quote a secret.
			if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
				reason = "the server's certificate is not trusted for this name"
			} else if _, fromNetwork := errors.AsType[*net.OpError](err); fromNetwork {
				reason = upstream.Explain(err)
			}
			if request.Context().Err() == nil {
				r.note(traffic.Failed, reason)
			}
			http.Error(w, "Ramet's gateway could not pass this request on: "+reason, http.StatusBadGateway)
		},
	}.Serve(w, request)
	whole = true
}

func (r *relay) check(request *http.Request, name string) (status int, refusal string) {
	echoes := strings.EqualFold(request.Method, http.MethodTrace) || strings.EqualFold(request.Method, "TRACK")
	switch {
	case request.URL.Opaque != "": // It would be sent as it is, and could name any host.
		status, refusal = http.StatusBadRequest, "its target is not a path"
	case r.secured != "" && name != r.secured:
		status, refusal = http.StatusMisdirectedRequest, "its Host is not the name that its TLS gave"
	case request.Method == http.MethodConnect, echoes && (r.secured != "" || r.transport.Proxy != nil):
		status, refusal = http.StatusMethodNotAllowed, "its method is not passed on"
	default:
		return http.StatusForbidden, r.checkName(name)
	}
	r.note(traffic.Refused, refusal)
	return status, refusal
}

func (r *relay) rewrite(p *httputil.ProxyRequest, name string, secrets []secret) {
	p.Out.URL.Scheme, p.Out.URL.Host = "http", "origin"
	if r.secured != "" {
		p.Out.URL.Scheme, p.Out.URL.Host = "https", name
		// Answers must be searchable. Left to itself, the transport asks for gzip and unpacks it.
		if p.Out.Header.Del("Accept-Encoding"); !strings.Contains(p.In.Header.Get("Accept-Encoding"), "gzip") {
			p.Out.Header.Set("Accept-Encoding", "identity")
		}
	} else if r.transport.Proxy != nil {
		p.Out.Host = name // The proxy goes by it, port and all.
	}
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[header]; ok {
			p.Out.Header[header] = values
		}
	}
	for _, s := range secrets {
		p.Out.Header.Set(s.Header, s.Value)
	}
}

// dial counts each connection beyond the flow's own against the sandbox's limit.
func (r *relay) dial(context.Context, string, string) (_ net.Conn, err error) {
	extra := r.outgoing.Add(1) > 1
	if extra {
		if err := r.takeExtraSlot(); err != nil {
			r.outgoing.Add(-1)
			return nil, &net.OpError{Op: "dial", Err: err}
		}
	}
	free := sync.OnceFunc(func() {
		if r.outgoing.Add(-1); extra {
			r.claim.Shrink(connectionCost)
			r.cable.freeSlot()
		}
	})
	var outer stream
	select {
	case outer = <-r.dialled:
	default:
		if outer, err = r.flow.dial(); err != nil {
			free()
			return nil, &net.OpError{Op: "dial", Err: err}
		}
	}
	stop := context.AfterFunc(r.ctx, func() { outer.Reset(); free() })
	header := new(unfinishedHeader)
	unwatch := r.claim.Watch(header.bytes)
	closed := func() {
		stop()
		unwatch()
		free()
	}
	return &servedConn{Conn: outer, relay: r, metered: outer, header: header, closed: closed}, nil
}

func (r *relay) takeExtraSlot() error {
	if !r.cable.takeSlot() {
		return errors.New(tooManyConnections)
	}
	err := r.claim.Grow(connectionCost)
	if err != nil {
		r.cable.freeSlot()
	}
	return err
}

// servedConn tells when net/http has finished with a connection.
type servedConn struct {
	net.Conn
	relay   *relay
	metered traffic.Stream
	header  *unfinishedHeader
	closed  func()
}

func (c *servedConn) Read(p []byte) (int, error) {
	n, err := c.metered.Read(p)
	c.header.noteRead(n)
	c.relay.cable.account.Passed(0) // An answer's header is not yet counted as traffic.
	if err != nil && err != io.EOF && !isTimeout(err) && !errors.Is(err, net.ErrClosed) && c.relay.upgraded.Load() {
		c.relay.cancel()
	}
	return n, err
}

func (c *servedConn) Write(p []byte) (int, error) { return c.metered.Write(p) }
func (c *servedConn) CloseWrite() error           { return c.metered.CloseWrite() }

// Close passes a failure on as one, which net/http would end in good order.
func (c *servedConn) Close() error {
	defer c.closed()
	if c.relay.ctx.Err() != nil {
		c.metered.Reset()
	}
	return c.Conn.Close()
}

type singleListener struct {
	conn     net.Conn
	accepted bool
	done     <-chan struct{}
}

func (l *singleListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (*singleListener) Close() error   { return nil }
func (*singleListener) Addr() net.Addr { return &net.TCPAddr{} }
