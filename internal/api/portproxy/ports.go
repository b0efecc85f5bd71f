// Package portproxy serves the sandboxes' port URLs, <port>-<id>.<domain>.
//
// What a sandbox serves is hostile, so no host name ever leads to both it and the API.
package portproxy

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"ramet/internal/api/access"
	"ramet/internal/network/httpproxy"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
	"ramet/internal/sys/errdefs"
)

// Handler takes the requests for port URLs, and leaves the others to the API.
type Handler struct {
	domain    Domain
	engine    *engine.Engine
	public    PublicPolicy
	issuer    *access.Issuer
	api       http.Handler
	transport *http.Transport
}

// NewHandler returns a Handler, which must be closed.
func NewHandler(domain Domain, sandboxes *engine.Engine, public PublicPolicy, issuer *access.Issuer, api http.Handler) *Handler {
	h := &Handler{domain: domain, engine: sandboxes, public: public, issuer: issuer, api: api}
	h.transport = &http.Transport{
		DialContext:            h.dial,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        15 * time.Second,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 256 << 10,
	}
	return h
}

// Close drops the idle connections to sandboxes.
func (h *Handler) Close() { h.transport.CloseIdleConnections() }

func (h *Handler) isSecure(r *http.Request) bool { return r.TLS != nil || h.domain.Secure }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, isSite := h.domain.siteOf(r.Host)
	if !isSite {
		h.api.ServeHTTP(w, r)
		return
	}
	if to.port == 0 {
		refuse(w, errdefs.New(errdefs.NotFound, "this server's port URLs are %s", strings.Replace(h.domain.URL("ID", 0), "0-", "PORT-", 1)))
		return
	}
	record, err := h.engine.Sandboxes.Find(r.Context(), to.sandboxID)
	if err != nil {
		refuse(w, err)
		return
	}
	given := takeCredentials(r)
	visit := access.Begin(w, r)
	defer visit.Finish()
	w, r = visit, visit.HTTP
	if err := h.authorize(visit, record, to, given); err != nil {
		refuse(w, err)
		return
	}
	switch {
	case given.link != "" && isNavigation(r): // The cookie takes over, and the link leaves the address bar.
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Location", "//"+r.Host+r.URL.RequestURI())
		w.WriteHeader(http.StatusSeeOther)
	case r.Method == http.MethodConnect:
		refuse(w, errdefs.New(errdefs.Invalid, "a port URL takes no CONNECT"))
	default:
		h.forward(w, r, record, to.port)
	}
}

// authorize lets a visitor in, and has the request cut off once whatever let it in has ended.
func (h *Handler) authorize(visit *access.Request, record sandbox.Record, to site, given credentials) error {
	if h.public.seenBy(visit.HTTP).IsPublic(record, to.port) {
		go h.cutOncePrivate(visit, to)
		return nil
	}
	admitted, err := h.admit(visit, visit.HTTP, record, to.port, given)
	if err != nil {
		return err
	}
	visit.EndWith(h.issuer.Keys, admitted.Holder)
	if !admitted.until.IsZero() {
		visit.EndAt(admitted.until, errLinkExpired)
	}
	return nil
}

// cutOncePrivate ends a visitor's stream soon after its port is made private.
func (h *Handler) cutOncePrivate(visit *access.Request, to site) {
	ctx := visit.HTTP.Context()
	ticks := time.Tick(time.Second)
	for {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		record, err := h.engine.Sandboxes.Find(ctx, to.sandboxID)
		if err == nil && !h.public.seenBy(visit.HTTP).IsPublic(record, to.port) {
			visit.Cut(errdefs.New(errdefs.Unauthenticated, "this port is no longer public"))
			return
		}
	}
}

func (h *Handler) forward(w http.ResponseWriter, r *http.Request, record sandbox.Record, port uint16) {
	portText := strconv.Itoa(int(port))
	httpproxy.Route{
		Transport: h.transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = "http"
			p.Out.URL.Host = record.ID + ":" + portText
			if record.Network.PortHost != "" {
				p.Out.Host = strings.ReplaceAll(record.Network.PortHost, sandbox.PortSlot, portText)
			}
			p.Out.Header["X-Forwarded-For"] = p.In.Header["X-Forwarded-For"]
			p.SetXForwarded()
			if h.isSecure(r) {
				p.Out.Header.Set("X-Forwarded-Proto", "https")
			}
		},
		Vet:  confineHeaders,
		Fail: func(err error) { refuse(w, explainFailure(err, port)) },
	}.Serve(w, r)
}

// confineHeaders removes from a sandbox's response what would act beyond the sandbox's own host.
func confineHeaders(response *http.Response) {
	confineCookies(response.Header)
	for name := range response.Header {
		// A proxy in front would take these as orders from the server itself.
		if strings.HasPrefix(name, "X-Accel-") || name == "X-Sendfile" || name == errorHeader {
			delete(response.Header, name)
		}
	}
	response.Header.Set("X-Accel-Buffering", "no")
}

func explainFailure(err error, port uint16) error {
	switch errdefs.From(err).Code {
	case errdefs.SandboxPaused:
		return errdefs.New(errdefs.SandboxPaused, "the sandbox is paused, and requests may not wake it")
	case errdefs.NotFound:
		return errdefs.New(errdefs.GuestFailed, "port %d is not open in the sandbox", port)
	case errdefs.Internal:
		return errdefs.New(errdefs.GuestFailed, "port %d of the sandbox gave no HTTP answer", port)
	default:
		return err
	}
}

func (h *Handler) dial(ctx context.Context, _, address string) (net.Conn, error) {
	id, portText, _ := strings.Cut(address, ":")
	port, _ := strconv.ParseUint(portText, 10, 16) // forward wrote it.
	record, err := h.engine.Sandboxes.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute) // The transport lets a dial outlive its request.
	defer cancel()
	dial := h.engine.Sessions.DialRunning
	if record.Network.Wake {
		dial = h.engine.Sessions.Dial
	}
	stream, err := dial(ctx, record.Project, id, uint16(port))
	if err != nil {
		return nil, err
	}
	return conn{stream}, nil
}

// conn is a stream as the transport wants it, which sets no deadlines.
type conn struct{ traffic.Stream }

func (conn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (conn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (conn) SetDeadline(time.Time) error      { return nil }
func (conn) SetReadDeadline(time.Time) error  { return nil }
func (conn) SetWriteDeadline(time.Time) error { return nil }

// errorHeader tells Ramet's own refusals from the application's.
const errorHeader = "X-Ramet-Error"

var statuses = map[errdefs.Code]int{
	errdefs.Invalid:          http.StatusBadRequest,
	errdefs.Unauthenticated:  http.StatusUnauthorized,
	errdefs.PermissionDenied: http.StatusForbidden,
	errdefs.NotFound:         http.StatusNotFound,
	errdefs.SandboxEnded:     http.StatusNotFound,
	errdefs.LimitReached:     http.StatusTooManyRequests,
	errdefs.GuestFailed:      http.StatusBadGateway,
}

func refuse(w http.ResponseWriter, err error) {
	refusal := errdefs.From(err)
	if refusal.Code == errdefs.Internal {
		refusal.Message = "the server failed"
	}
	w.Header().Set(errorHeader, string(refusal.Code))
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, "Ramet: "+refusal.Message, cmp.Or(statuses[refusal.Code], http.StatusServiceUnavailable))
}
