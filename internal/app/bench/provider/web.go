package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// web is what the built-in clients of other products share.
type web struct {
	client *http.Client
	url    string
	header http.Header
}

type object = map[string]any

func newWeb(url, header, value string) web {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 128}
	return web{&http.Client{Transport: transport}, url, http.Header{header: {value}, "Content-Type": {"application/json"}}}
}

func (w web) Close() { w.client.CloseIdleConnections() }

func (w web) send(ctx context.Context, method, url string, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header.Clone()
	response, err := w.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	if response.StatusCode >= 300 {
		return nil, fmt.Errorf("%s: %.300s", response.Status, content)
	}
	return content, err
}

// call decodes the response unless result is nil.
func (w web) call(ctx context.Context, method, path string, body object, result any) error {
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body) // It is plain data.
	}
	content, err := w.send(ctx, method, w.url+path, w.header, encoded)
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(content, result)
}
