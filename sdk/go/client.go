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
	"cmp"
	"context"
	"net/http"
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
			// Otherwise each new try would go to a connection that an outage has killed.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second},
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
