// Package httpproxy forwards one HTTP request as a stream, for the gateway, for port URLs, and between servers.
package httpproxy

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"time"
)

// Quiet is the log for what a hostile peer can cause at will.
var Quiet = log.New(io.Discard, "", 0)

// Route says how to pass one request on.
type Route struct {
	Transport http.RoundTripper
	Rewrite   func(*httputil.ProxyRequest)
	// Vet can change the response before its header goes back. It does not see the trailers.
	Vet func(*http.Response)
	// Fail answers if there is no response to pass on.
	Fail func(error)
}

// Serve panics with http.ErrAbortHandler if the response is cut off.
func (route Route) Serve(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	w.Header()["Content-Type"] = nil                     // This keeps net/http from guessing a type.
	proxy := &httputil.ReverseProxy{
		Transport: finalResponses{route.Transport},
		// A response of unknown length is flushed at once. An empty one must leave in one piece, as gRPC needs.
		FlushInterval: 5 * time.Millisecond,
		ErrorLog:      Quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			route.Rewrite(p)
		},
		ModifyResponse: func(response *http.Response) error {
			route.Vet(response)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { route.Fail(err) },
	}
	proxy.ServeHTTP(w, r)
}

// finalResponses drops the responses of status 1xx, which the proxy would pass on unvetted by way of a trace.
type finalResponses struct{ http.RoundTripper }

func (t finalResponses) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.RoundTripper.RoundTrip(r.WithContext(untraced{r.Context()}))
}

type untraced struct{ context.Context }

func (c untraced) Value(key any) any {
	value := c.Context.Value(key)
	if _, is := value.(*httptrace.ClientTrace); is {
		return nil
	}
	return value
}
