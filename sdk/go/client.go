// Package ramet is the Go client of a Ramet server.
//
//	sandbox, err := ramet.NewClient(ramet.Config{}).Create(ctx, ramet.CreateOptions{})
//	if err != nil {
//		return err
//	}
//	defer sandbox.Delete(ctx)
//	result, err := sandbox.Run(ctx, "echo ready")
//
// A client that loses its server tries again. Nothing then runs twice, and a
// stream of output goes on from the byte at which it broke.
package ramet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// Config configures a Client. Its zero value is ready to use.
type Config struct {
	// URL defaults to $RAMET_URL, and then to the local server's.
	URL string
	// APIKey defaults to $RAMET_API_KEY, and then, for the local server only, to the key that it has left.
	APIKey string
	// RetryFor is how long to wait for a server that was there to come back, or for a rate limit to pass.
	// The default is 30 seconds, and a negative value never retries.
	RetryFor   time.Duration
	HTTPClient *http.Client
}

// Client talks to one server. It is safe for concurrent use.
type Client struct {
	config Config
	// reached is set once the server has answered. Until then, a failure more
	// likely means a wrong URL than a restart.
	reached atomic.Bool
	// keyless looks for a key anew each time, since the server may not have left one before.
	keyless bool
}

// NewClient returns a client. It does not contact the server.
func NewClient(config Config) *Client {
	config.URL, config.APIKey = findServer(config.URL, config.APIKey)
	config.RetryFor = cmp.Or(config.RetryFor, 30*time.Second)
	if config.HTTPClient == nil {
		config.HTTPClient = &http.Client{Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 128, IdleConnTimeout: 90 * time.Second,
		}}
	}
	return &Client{config: config, keyless: config.APIKey == ""}
}

// Config returns the settings in force, defaults included.
func (c *Client) Config() Config {
	config := c.config
	if c.keyless {
		_, config.APIKey = findServer(config.URL, "")
	}
	return config
}

// WithKey returns a client of the same server that uses another key.
func (c *Client) WithKey(key string) *Client {
	config := c.config
	config.APIKey = key
	return &Client{config: config}
}

// Close drops the client's idle connections. Sandboxes are not touched.
func (c *Client) Close() { c.config.HTTPClient.CloseIdleConnections() }

// Health returns nil if the server can create sandboxes, and otherwise an
// Error whose message says what it is doing.
func (c *Client) Health(ctx context.Context) error {
	response, err := c.once(ctx, request{method: http.MethodGet, path: "/healthz"})
	if err != nil {
		return err
	}
	return discard(response)
}

// request is one call of the API.
type request struct {
	method, path string
	query        url.Values
	// At most one of json, data and stream is set. A stream is never sent twice.
	json   any
	data   []byte
	stream io.Reader
	// idempotencyKey, or repeatable, says that sending the request twice does no harm.
	idempotencyKey string
	repeatable     bool
	upgrade        string
}

const api = "/api/v1"

func newIdempotencyKey() string {
	var random [16]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return hex.EncodeToString(random[:])
}

// call makes a request, and decodes the answer into result unless that is nil.
func (c *Client) call(ctx context.Context, r request, result any) error {
	return c.retrying(ctx, r, func() error {
		response, err := c.once(ctx, r)
		if err != nil {
			return err
		}
		if result != nil {
			err = json.NewDecoder(response.Body).Decode(result)
		}
		return connectionError(errors.Join(err, discard(response)))
	})
}

// end makes a request that ends something. If a later try finds that gone, the one whose answer was lost did it.
func (c *Client) end(ctx context.Context, r request) error {
	tries := 0
	return c.retrying(ctx, request{repeatable: true}, func() error {
		tries++
		if err := c.call(ctx, r, nil); tries == 1 || !Is(err, NotFound) {
			return err
		}
		return nil
	})
}

// open makes a request whose answer the caller reads and closes.
func (c *Client) open(ctx context.Context, r request) (body io.ReadCloser, err error) {
	err = c.retrying(ctx, r, func() error {
		response, err := c.once(ctx, r)
		if err == nil {
			body = response.Body
		}
		return err
	})
	return body, err
}

func (c *Client) retrying(ctx context.Context, r request, try func() error) error {
	safe := r.method == http.MethodGet || r.idempotencyKey != "" || r.repeatable
	for b := new(backoff); ; {
		err := try()
		if again := safe || (r.stream == nil && Is(err, RateLimited)); err == nil || !again {
			return err
		} else if err := c.wait(ctx, b, err); err != nil {
			return err
		}
	}
}

const longestPause = time.Second

// backoff is the waits between the tries of one request. Only tries that get nowhere count against the time, so new data zeroes it.
type backoff struct {
	pause  time.Duration
	giveUp time.Time
	// opened is when a stream's answer began. One that then stays open has got somewhere too, even if it is quiet.
	opened time.Time
}

// wait returns err unless the request may be sent again.
func (c *Client) wait(ctx context.Context, b *backoff, err error) error {
	if !c.mayComeBack(err) {
		return err
	}
	if b.giveUp.IsZero() || (!b.opened.IsZero() && time.Since(b.opened) > longestPause) {
		b.pause, b.giveUp = 10*time.Millisecond, time.Now().Add(c.config.RetryFor)
	}
	if b.opened = (time.Time{}); time.Now().After(b.giveUp) {
		return err
	}
	select {
	case <-time.After(b.pause):
		b.pause = min(2*b.pause, longestPause)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Client) mayComeBack(err error) bool {
	var broken *ConnectionError
	return c.config.RetryFor > 0 && ((errors.As(err, &broken) && c.reached.Load()) || Is(err, Stopping) || Is(err, RateLimited))
}

func (c *Client) once(ctx context.Context, r request) (*http.Response, error) {
	// net/http would refuse some others with an error that looks like a lost server.
	if key := r.idempotencyKey; key != strings.TrimSpace(key) || strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c > '~' }) {
		return nil, &Error{Code: InvalidArgument, Field: "IdempotencyKey", Message: "IdempotencyKey: must be printable ASCII, with no space at either end"}
	}
	body, contentType := r.stream, "application/octet-stream"
	if r.json != nil {
		encoded, err := json.Marshal(r.json)
		if err != nil {
			return nil, err
		}
		r.data, contentType = encoded, "application/json"
	}
	if r.data != nil {
		body = bytes.NewReader(r.data)
	}
	address := c.config.URL + r.path
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, address, body)
	if err != nil {
		return nil, err
	}
	outgoing.Header.Set("Authorization", "Bearer "+c.Config().APIKey)
	if body != nil {
		outgoing.Header.Set("Content-Type", contentType)
	}
	if r.idempotencyKey != "" {
		outgoing.Header.Set("Idempotency-Key", r.idempotencyKey)
	}
	client := c.config.HTTPClient
	if r.upgrade != "" {
		outgoing.Header.Set("Connection", "Upgrade")
		outgoing.Header.Set("Upgrade", r.upgrade)
		client = withoutHTTP2(client)
	}
	response, err := client.Do(outgoing)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), connectionError(err))
	}
	c.reached.Store(true)
	if response.StatusCode < 300 {
		return response, nil
	}
	defer response.Body.Close()
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refusal) != nil || refusal.Code == "" {
		refusal.Code, refusal.Message = Internal, fmt.Sprintf("%s answered %s; is it a Ramet server?", c.config.URL, response.Status)
	}
	return nil, refusal
}

// withoutHTTP2 returns a client for one request, whose connection can be upgraded.
func withoutHTTP2(client *http.Client) *http.Client {
	transport, ok := cmp.Or(client.Transport, http.DefaultTransport).(*http.Transport)
	if !ok {
		return client
	}
	transport = transport.Clone()
	transport.Protocols, transport.MaxIdleConnsPerHost = new(http.Protocols), -1
	if transport.Protocols.SetHTTP1(true); transport.TLSClientConfig != nil {
		transport.TLSClientConfig.NextProtos = nil
	}
	return &http.Client{Transport: transport}
}

// discard reads an answer to its end, which lets its connection be used again.
func discard(response *http.Response) error {
	_, err := io.Copy(io.Discard, io.LimitReader(response.Body, 1<<20))
	return errors.Join(err, response.Body.Close())
}
