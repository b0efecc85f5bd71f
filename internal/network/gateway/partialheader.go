package gateway

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// partialHeader estimates the memory of a header that net/http is still reading from a connection, since net/http does not report it.
type partialHeader struct {
	mu sync.Mutex
	// What arrives while expected is positive belongs to a header.
	expected int
	read     int64
}

// begin says that a header is due on the connection, and end that it has arrived.
func (h *partialHeader) begin() { h.expect(1) }
func (h *partialHeader) end()   { h.expect(-1) }

func (h *partialHeader) expect(change int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.expected += change
	h.read = 0
}

func (h *partialHeader) noteRead(bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.expected > 0 {
		h.read += int64(bytes)
	}
}

// bytes leaves out a usual header or TLS handshake, which relayCost covers.
func (h *partialHeader) bytes() int64 {
	const usual = 8 << 10
	h.mu.Lock()
	defer h.mu.Unlock()
	return headerGrowth * max(0, min(h.read, maxHeaderBytes)-usual)
}

// headerTrackingTransport tells each of a relay's remote connections while a response's header is due on it.
type headerTrackingTransport struct{ http.RoundTripper }

func (t headerTrackingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var due atomic.Pointer[partialHeader]
	moveTo := func(next *partialHeader) {
		if next != nil {
			next.begin()
		}
		if last := due.Swap(next); last != nil {
			last.end()
		}
	}
	defer moveTo(nil)
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { moveTo(headerOf(info.Conn)) }}
	return t.RoundTripper.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
}

// headerOf returns nil for HTTP/2, whose limit counts the fields as well as their text.
func headerOf(conn net.Conn) *partialHeader {
	if secured, is := conn.(*tls.Conn); is {
		if secured.ConnectionState().NegotiatedProtocol == "h2" {
			return nil
		}
		conn = secured.NetConn()
	}
	return conn.(*relayConn).header // The relay has dialled it.
}
