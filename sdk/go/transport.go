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
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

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
	// feed marks a part of what Process.Feed sends.
	feed bool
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
		if again := safe || (r.stream == nil && (Is(err, RateLimited) || isUnsent(err))); err == nil || !again {
			return err
		} else if err := c.wait(ctx, b, err); err != nil {
			return err
		}
	}
}

func isUnsent(err error) bool {
	var failed *net.OpError
	return errors.As(err, &failed) && failed.Op == "dial"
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
	if r.feed {
		outgoing.Header.Set("Ramet-Feed", "true")
	}
	client := c.config.HTTPClient
	if r.upgrade != "" {
		outgoing.Header.Set("Connection", "Upgrade")
		outgoing.Header.Set("Upgrade", r.upgrade)
		client = withoutHTTP2(client)
	}
	response, err := withoutRedirects(client).Do(outgoing)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), connectionError(err))
	}
	if response.StatusCode < 300 {
		c.reached.Store(true)
		return response, nil
	}
	defer response.Body.Close()
	if moved := c.redirection(response); moved != nil {
		return nil, moved
	}
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refusal) != nil || refusal.Code == "" {
		if response.StatusCode >= http.StatusBadGateway && response.StatusCode <= http.StatusGatewayTimeout {
			return nil, connectionError(fmt.Errorf("a proxy at %s answered %s", c.config.URL, response.Status))
		}
		refusal.Code, refusal.Message = Internal, fmt.Sprintf("%s answered %s; is it a Ramet server?", c.config.URL, response.Status)
	}
	c.reached.Store(true)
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
