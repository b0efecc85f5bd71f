package gateway

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// unfinishedHeader estimates what net/http holds of a header that it is still reading from a connection, which it tells nobody.
type unfinishedHeader struct {
	mu sync.Mutex
	// What arrives while expected is positive belongs to a header.
	expected int
	read     int64
}

func (u *unfinishedHeader) expect(change int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.expected += change
	u.read = 0
}

func (u *unfinishedHeader) noteRead(bytes int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.expected > 0 {
		u.read += int64(bytes)
	}
}

// bytes leaves out a usual header or TLS handshake, which relayCost covers.
func (u *unfinishedHeader) bytes() int64 {
	const usual = 8 << 10
	u.mu.Lock()
	defer u.mu.Unlock()
	return headerGrowth * max(0, min(u.read, maxHeaderBytes)-usual)
}

// expectingTransport tells each of a relay's outer connections while an answer's header is due on it.
type expectingTransport struct{ http.RoundTripper }

func (t expectingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var due atomic.Pointer[unfinishedHeader]
	moveTo := func(next *unfinishedHeader) {
		if next != nil {
			next.expect(1)
		}
		if last := due.Swap(next); last != nil {
			last.expect(-1)
		}
	}
	defer moveTo(nil)
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { moveTo(headerOf(info.Conn)) }}
	return t.RoundTripper.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
}

// headerOf returns nil for HTTP/2, whose limit counts the fields as well as their text.
func headerOf(conn net.Conn) *unfinishedHeader {
	if secured, is := conn.(*tls.Conn); is {
		if secured.ConnectionState().NegotiatedProtocol == "h2" {
			return nil
		}
		conn = secured.NetConn()
	}
	return conn.(*servedConn).header // The relay has dialled it.
}
