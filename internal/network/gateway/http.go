package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/httpproxy"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

const (
	maxHeaderBytes = 128 << 10
	// streamWindow is how much of one body can wait in the gateway under HTTP/2.
	streamWindow = 256 << 10
	// A server soon closes a connection that stays silent, which the transport would take for a failure.
	maxUnusedTime = 2 * time.Second
)

// http2Limits are far below the defaults, since whatever a guest leaves unread waits in the gateway.
var http2Limits = http.HTTP2Config{
	MaxConcurrentStreams:          32,
	MaxReadFrameSize:              64 << 10,
	MaxReceiveBufferPerConnection: 512 << 10,
	MaxReceiveBufferPerStream:     streamWindow,
}

// relay forwards a flow's HTTP requests one by one, to check the host that each names or to put secrets in.
// All requests go to the address that was checked, whatever host they name.
type relay struct {
	flow *flow
	// tlsName is the name under which the gateway terminates the guest's TLS. It is empty for plain HTTP.
	tlsName   string
	transport *http.Transport
	// proxyPassword is redacted from responses as a secret is.
	proxyPassword string
	// unused holds the connection that was dialled for the guest's SYN, until the transport takes it.
	unused chan stream
	// remoteConns counts the transport's connections.
	remoteConns atomic.Int32
	upgraded    atomic.Bool
	// requestHeader is the header of the guest's next request.
	requestHeader partialHeader
}

// relayHTTP serves the guest's connection until it ends.
func (f *flow) relayHTTP(guest, remote stream, tlsName string) {
	if err := f.claim.Grow(relayCost); err != nil {
		f.abort(err.Error())
		return
	}
	r := &relay{flow: f, tlsName: tlsName, unused: make(chan stream, 1)}
	r.requestHeader.begin()
	unwatch := f.claim.Watch(r.requestHeader.bytes)
	defer unwatch()
	f.markRelayed()

	r.unused <- remote
	defer r.closeUnused()
	timer := time.AfterFunc(time.Until(f.openedAt.Add(maxUnusedTime)), r.closeUnused)
	defer timer.Stop()

	host := f.link.host()
	r.setUpTransport(host)
	defer r.transport.CloseIdleConnections()
	r.serve(guest, host.authority)
}

func (r *relay) terminatesTLS() bool { return r.tlsName != "" }

func (r *relay) setUpTransport(host *hostConfig) {
	r.transport = &http.Transport{
		DialContext:            r.dial,
		TLSClientConfig:        &tls.Config{RootCAs: host.Roots},
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		HTTP2:                  new(http2Limits),
		DisableCompression:     !r.terminatesTLS(),
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConnsPerHost:    8,
	}
	if !r.terminatesTLS() && host.ForwardsPlainHTTP(r.flow.target) {
		// The host in this URL is never used, since dial knows where the proxy is.
		r.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy", User: host.Proxy.User})
		r.proxyPassword = strings.TrimPrefix(host.ProxyHeader().Get("Proxy-Authorization"), "Basic ")
	}
}

func (r *relay) serve(guest stream, authority *authority) {
	ctx, cancel := context.WithCancel(r.flow.ctx)
	defer cancel()
	var conn net.Conn = &relayConn{Conn: guest, relay: r, stream: r.flow.metered(guest), header: &r.requestHeader, onClose: cancel}
	if r.terminatesTLS() {
		conn = tls.Server(conn, &tls.Config{
			NextProtos:             []string{"h2", "http/1.1"},
			SessionTicketsDisabled: true,
			GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.issue(r.tlsName) },
		})
	}
	server := &http.Server{
		Handler:                      r,
		ErrorLog:                     httpproxy.Quiet,
		MaxHeaderBytes:               maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		HTTP2:                        new(http2Limits),
	}
	_ = server.Serve(&singleListener{conn: conn, done: ctx.Done()}) // Serve always fails once the connection has ended.
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.requestHeader.end()
	defer r.requestHeader.begin()
	f := r.flow

	claimed := requestCost(request)
	if err := f.claim.Grow(claimed); err != nil {
		f.logAttempt(traffic.Refused, err.Error())
		refuseRequest(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	defer func() { f.claim.Shrink(claimed) }()

	name := egress.CleanName((&url.URL{Host: request.Host}).Hostname())
	if status, refusal := r.checkForm(request, name); refusal != "" {
		f.logAttempt(traffic.Refused, refusal)
		refuseRequest(w, status, refusal)
		return
	}
	if refusal := f.checkName(name); refusal != "" {
		refuseRequest(w, http.StatusForbidden, refusal)
		return
	}
	var secrets []secret
	if r.terminatesTLS() {
		secrets = f.link.config.Load().secretsFor(name, f.requested.Port())
	}

	// Route.Serve panics if the response is cut off. Under HTTP/1 only a reset is sure to tell the guest so.
	complete := false
	defer func() {
		if !complete && request.ProtoMajor == 1 {
			f.cancel()
		}
	}()
	route := httpproxy.Route{
		Transport: headerTrackingTransport{r.transport},
		Rewrite:   func(p *httputil.ProxyRequest) { r.rewrite(p, name, secrets) },
		Vet: func(response *http.Response) {
			claimed[budget.Memory] += r.claimResponse(response)
			r.upgraded.Store(response.StatusCode == http.StatusSwitchingProtocols)
			redactResponse(response, r.textsToRedact(secrets))
		},
		Fail: func(err error) { r.fail(w, request, err) },
	}
	route.Serve(w, request)
	complete = true
}

func refuseRequest(w http.ResponseWriter, status int, reason string) {
	http.Error(w, "Ramet's gateway refused this request: "+reason, status)
}

// checkForm refuses the requests that could get around the check of their host, or bring a secret back.
func (r *relay) checkForm(request *http.Request, name string) (status int, refusal string) {
	echoes := strings.EqualFold(request.Method, http.MethodTrace) || strings.EqualFold(request.Method, "TRACK")
	addsCredentials := r.terminatesTLS() || r.transport.Proxy != nil
	switch {
	case request.URL.Opaque != "": // Such a target would be sent as it is, and could name any host.
		return http.StatusBadRequest, "its target is not a path"
	case r.terminatesTLS() && name != r.tlsName:
		return http.StatusMisdirectedRequest, "its Host is not the name that its TLS gave"
	case request.Method == http.MethodConnect, echoes && addsCredentials:
		return http.StatusMethodNotAllowed, "its method is not passed on"
	}
	return 0, ""
}

func (r *relay) rewrite(p *httputil.ProxyRequest, name string, secrets []secret) {
	if r.terminatesTLS() {
		p.Out.URL.Scheme = "https"
		p.Out.URL.Host = name
		// A response must be searchable for secrets. Without this header, the transport asks for gzip and unpacks it.
		p.Out.Header.Del("Accept-Encoding")
		if !strings.Contains(p.In.Header.Get("Accept-Encoding"), "gzip") {
			p.Out.Header.Set("Accept-Encoding", "identity")
		}
	} else {
		p.Out.URL.Scheme = "http"
		p.Out.URL.Host = "origin"
	}
	if r.transport.Proxy != nil {
		p.Out.Host = name // The proxy connects to this host, and would also obey a port in it.
	}
	// ReverseProxy has removed these, but the gateway is transparent.
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[header]; ok {
			p.Out.Header[header] = values
		}
	}
	for _, s := range secrets {
		p.Out.Header.Set(s.Header, s.Value)
	}
}

// claimResponse returns the bytes that it has added to the flow's claim. If the budget has no room, it aborts the flow.
func (r *relay) claimResponse(response *http.Response) int64 {
	cost := messageCost(response.Header, response.ProtoMajor, response.ContentLength)
	if err := r.flow.claim.Grow(cost); err != nil {
		r.flow.abort(err.Error())
		return 0
	}
	return cost[budget.Memory]
}

func (r *relay) textsToRedact(secrets []secret) []string {
	var texts []string
	for _, s := range secrets {
		texts = append(texts, s.Hidden...)
	}
	return append(texts, r.proxyPassword)
}

// fail answers a request to which the server has given no response.
func (r *relay) fail(w http.ResponseWriter, request *http.Request, err error) {
	reason := explainFailure(err)
	if request.Context().Err() == nil {
		r.flow.logAttempt(traffic.Failed, reason)
	}
	http.Error(w, "Ramet's gateway could not pass this request on: "+reason, http.StatusBadGateway)
}

func explainFailure(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the server's certificate is not trusted for this name"
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return upstream.Explain(err)
	}
	return "the server's answer was broken" // The error's own text could quote a secret.
}
