package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/egress"
	"ramet/internal/traffic"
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
}

var quiet = log.New(io.Discard, "", 0)

func (f *flow) serveHTTP(inner, outer stream, secured string) {
	outside := f.cable.outside.Load()
	r := &relay{flow: f, secured: secured, dialled: make(chan stream, 1)}
	r.dialled <- outer
	r.transport = &http.Transport{
		DialContext: r.dial, TLSClientConfig: &tls.Config{RootCAs: outside.roots}, TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true,
		DisableCompression: secured == "", ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 256 << 10, MaxIdleConnsPerHost: 8,
	}
	if secured == "" && outside.proxy != nil && outside.forwardsPlainHTTP(f.target) {
		r.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy", User: outside.proxy.User}) // dial knows the way.
	}
	ctx, closed := context.WithCancel(f.ctx)
	defer closed()
	var conn net.Conn = &servedConn{Conn: inner, metered: f.metered(inner), closed: closed}
	if secured != "" {
		conn = tls.Server(conn, &tls.Config{
			NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return outside.authority.issue(secured) },
		})
	}
	server := &http.Server{
		Handler: r, ErrorLog: quiet, MaxHeaderBytes: 256 << 10, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReadFrameSize: 64 << 10},
	}
	_ = server.Serve(&singleListener{conn: conn, done: ctx.Done()}) // It ends with the connection.
	r.transport.CloseIdleConnections()
	select {
	case unused := <-r.dialled:
		_ = unused.Close()
	default:
	}
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	name := egress.CleanName((&url.URL{Host: request.Host}).Hostname())
	switch {
	case r.secured != "" && name != r.secured:
		r.refuse(w, http.StatusMisdirectedRequest, "its Host is not the name that its TLS gave")
		return
	case request.Method == http.MethodConnect, r.secured != "" && (request.Method == http.MethodTrace || request.Method == "TRACK"):
		r.refuse(w, http.StatusMethodNotAllowed, request.Method+" is not passed on")
		return
	}
	if refusal := r.claim(name); refusal != "" {
		http.Error(w, "Ramet's gateway refused this request: "+refusal, http.StatusForbidden)
		return
	}
	var secrets []secret
	if r.secured != "" {
		secrets = r.cable.plan.Load().secretsFor(name, r.asked.Port())
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	w.Header()["Content-Type"] = nil                     // None is guessed.
	(&httputil.ReverseProxy{
		Transport: r.transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite:        func(p *httputil.ProxyRequest) { r.rewrite(p, name, secrets) },
		ModifyResponse: func(response *http.Response) error { hideSecrets(response, secrets); return nil },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			reason := "the server's answer was broken" // Its text could quote a secret.
			if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
				reason = "the server's certificate is not trusted for this name"
			} else if _, fromNetwork := errors.AsType[*net.OpError](err); fromNetwork || secrets == nil {
				reason = explain(err)
			}
			if request.Context().Err() == nil {
				r.note(traffic.Failed, reason)
			}
			http.Error(w, "Ramet's gateway could not pass this request on: "+reason, http.StatusBadGateway)
		},
	}).ServeHTTP(w, request)
}

func (r *relay) refuse(w http.ResponseWriter, status int, reason string) {
	r.note(traffic.Refused, reason)
	http.Error(w, "Ramet's gateway refused this request: "+reason, status)
}

func (r *relay) rewrite(p *httputil.ProxyRequest, name string, secrets []secret) {
	p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "origin", p.In.URL.RawQuery
	if r.secured != "" {
		p.Out.URL.Scheme, p.Out.URL.Host = "https", name
		p.Out.Header.Del("Accept-Encoding") // The transport asks for what it can unpack, so that answers can be searched.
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
	if extra && !r.cable.takeSlot() {
		r.outgoing.Add(-1)
		return nil, &net.OpError{Op: "dial", Err: errors.New(tooManyConnections)}
	}
	free := sync.OnceFunc(func() {
		if r.outgoing.Add(-1); extra {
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
	return &servedConn{Conn: outer, metered: outer, closed: func() { stop(); free() }}, nil
}

// servedConn tells when net/http has finished with a connection.
type servedConn struct {
	net.Conn
	metered traffic.Stream
	closed  func()
}

func (c *servedConn) Read(p []byte) (int, error)  { return c.metered.Read(p) }
func (c *servedConn) Write(p []byte) (int, error) { return c.metered.Write(p) }
func (c *servedConn) CloseWrite() error           { return c.metered.CloseWrite() }

func (c *servedConn) Close() error {
	defer c.closed()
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
