package fleet

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httputil"
	"time"

	"ramet/internal/network/httpproxy"
)

// hopHeader is on each request that a node forwards. It has three words: the number of nodes that the request has come through,
// whether its client used TLS, and the client's address.
const hopHeader = "Ramet-Hop"

// maxHops ends a request that follows a sandbox from node to node.
const maxHops = 4

type hopsKey struct{}

// hopsOf returns the number of nodes that have forwarded a request.
func hopsOf(r *http.Request) int {
	hops, _ := r.Context().Value(hopsKey{}).(int)
	return hops
}

// asReceived makes a forwarded request look as it did to the first node.
func asReceived(r *http.Request) *http.Request {
	var hops int
	var usedTLS bool
	var clientAddress string
	_, _ = fmt.Sscan(r.Header.Get(hopHeader), &hops, &usedTLS, &clientAddress) // A node has written the header.
	r = r.WithContext(context.WithValue(r.Context(), hopsKey{}, hops))
	r.RemoteAddr = clientAddress
	if !usedTLS {
		r.TLS = nil
	}
	return r
}

// forward passes a client's request on to another node, and its answer back.
func (c *peerClient) forward(w http.ResponseWriter, r *http.Request, node, address string, ifLost func(w http.ResponseWriter, begun bool)) {
	if ifLost == nil {
		c.proxy(w, r, node, address)
		return
	}
	out := &lineWriter{ResponseWriter: w}
	before, _ := c.view.get(node)
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		// The client can be told why the answer broke off only at the start of a line.
		if cause != http.ErrAbortHandler || out.midLine || !c.turnsOutLost(r.Context(), before) {
			panic(cause)
		}
		ifLost(w, out.begun)
	}()
	c.proxy(out, r, node, address)
}

// proxy panics with http.ErrAbortHandler if the node breaks off after it may have received the request.
func (c *peerClient) proxy(w http.ResponseWriter, r *http.Request, node, address string) {
	ctx, cancel := c.transport.whileAlive(r.Context(), node)
	defer cancel()
	httpproxy.Route{
		Transport: c.transport.client,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = "https"
			p.Out.URL.Host = address
			p.Out.Header.Set(hopHeader, fmt.Sprintf("%d %t %s", hopsOf(r)+1, r.TLS != nil, r.RemoteAddr))
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := p.In.Header[name]; values != nil {
					p.Out.Header[name] = values
				}
			}
		},
		Vet: func(*http.Response) {}, // Another node is trusted, so its response passes as it is.
		Fail: func(err error) {
			if isDialError(err) {
				refuse(w, c.markUnresponsive(node, err))
				return
			}
			// The request may have been carried out. Clients know that case as a broken connection.
			panic(http.ErrAbortHandler)
		},
	}.Serve(w, r.WithContext(ctx))
}

// turnsOutLost waits until a node that has broken off is either declared lost or heard of again, and reports which.
func (c *peerClient) turnsOutLost(ctx context.Context, before Member) bool {
	brokeOffAt := time.Now()
	for {
		member, known := c.view.get(before.Name)
		if !known || member.Lost {
			return true
		}
		hasRestarted := !member.JoinedAt.Equal(before.JoinedAt)
		renewedAt := member.SeenAt.Add(-member.Silent)
		hasRenewed := renewedAt.After(brokeOffAt)
		if hasRestarted || hasRenewed || member.Load.Stopped {
			return false
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
}

// lineWriter knows whether another line could follow what has been written.
type lineWriter struct {
	http.ResponseWriter
	begun   bool
	midLine bool
}

func (l *lineWriter) WriteHeader(status int) {
	l.begun = true
	l.ResponseWriter.WriteHeader(status)
}

func (l *lineWriter) Write(data []byte) (int, error) {
	if len(data) > 0 {
		l.midLine = data[len(data)-1] != '\n'
	}
	return l.ResponseWriter.Write(data)
}

func (l *lineWriter) Unwrap() http.ResponseWriter { return l.ResponseWriter }
