package test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
)

func proxyTo(t *testing.T, server string) *httputil.ReverseProxy {
	target, err := url.Parse(server)
	must(t, err)
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: &http.Transport{DisableKeepAlives: true}, FlushInterval: -1,
	}
}

func serveHTTP(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// cutBody fails after its first bytes.
type cutBody struct {
	io.ReadCloser
	left int
}

func (b *cutBody) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, io.ErrClosedPipe
	}
	n, err := b.ReadCloser.Read(p)
	b.left -= n
	return n, err
}

// cuttingProxy breaks off each body after about so many bytes.
func cuttingProxy(t *testing.T, server string, bytes int) string {
	proxy := proxyTo(t, server)
	proxy.ModifyResponse = func(answer *http.Response) error {
		answer.Body = &cutBody{answer.Body, bytes}
		return nil
	}
	return serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		r.Body = &cutBody{r.Body, bytes}
		proxy.ServeHTTP(w, r)
	})
}
