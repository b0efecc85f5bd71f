package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// Call is one request on a Route. It is also the writer of the response.
type Call struct {
	Caller
	Request *http.Request
	// CreatedID is the id of what the request has made, for the audit log.
	CreatedID string

	out       http.ResponseWriter
	responded bool
	outcome   errdefs.Code
	// buffers is the project's share of the server's memory, and bodyHold is the part that the request's body takes.
	buffers  fairshare.Account
	bodyHold *fairshare.Hold
}

// Context returns the request's context.
func (c *Call) Context() context.Context { return c.Request.Context() }

// PathValue returns the value of a wildcard in the route's pattern.
func (c *Call) PathValue(name string) string { return c.Request.PathValue(name) }

// Query returns a query parameter, or an empty string.
func (c *Call) Query(name string) string { return c.Request.URL.Query().Get(name) }

// QueryInt returns a query parameter that must lie in a range, or the fallback if the parameter is missing.
func (c *Call) QueryInt(name string, least, most, fallback int64) (int64, error) {
	text := c.Query(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, errdefs.Field(name, "must be a number from %d to %d", least, most)
	}
	return n, nil
}

// HoldBody counts the body against the project's buffers until the call ends. It must come before up to limit bytes
// of the body are read into memory.
func (c *Call) HoldBody(limit int64) error { return HoldBody(c.Request, c.bodyHold, limit) }

// Decode reads a JSON body, which may be missing.
func (c *Call) Decode(value any) error { return c.DecodeUpTo(MaxJSONBody, value) }

// DecodeUpTo is Decode with another limit.
func (c *Call) DecodeUpTo(limit int, value any) error {
	if err := c.HoldBody(int64(limit)); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(c.Request.Body, int64(limit)+1))
	if err != nil {
		return err
	}
	if len(body) > limit {
		return errdefs.New(errdefs.TooLarge, "the body is past the limit of %d bytes", limit)
	}
	return DecodeStrictly(body, value)
}

// Header implements http.ResponseWriter.
func (c *Call) Header() http.Header { return c.out.Header() }

// WriteHeader implements http.ResponseWriter.
func (c *Call) WriteHeader(status int) {
	c.responded = true
	c.out.WriteHeader(status)
}

// Write implements http.ResponseWriter. The data counts against the project's buffers until the client has taken it.
func (c *Call) Write(data []byte) (int, error) {
	c.responded = true
	hold := c.buffers.Hold()
	if !hold.Take(int64(len(data))) {
		return 0, fairshare.Full(errdefs.Unavailable)
	}
	defer hold.Release()
	return c.out.Write(data)
}

// Flush implements http.Flusher.
func (c *Call) Flush() {
	c.responded = true
	_ = http.NewResponseController(c.out).Flush() // The next write fails too.
}

// RecordError sets the call's outcome to an error that the handler reports to the client by itself.
func (c *Call) RecordError(err error) { c.outcome = errdefs.From(err).Code }

// Abort breaks the connection, which is the only way left to say that a response is not whole. It does not return.
func (c *Call) Abort(err error) {
	c.RecordError(err)
	c.Flush()
	panic(http.ErrAbortHandler)
}

// Reply responds with JSON, or with no body if the value is nil.
func (c *Call) Reply(status int, value any) error {
	var body []byte
	if value != nil {
		encoded, err := json.Marshal(value)
		if err != nil {
			return err
		}
		body = encoded
		c.Header().Set("Content-Type", "application/json")
	}
	hold := c.buffers.Hold()
	defer hold.Release()
	fits := hold.Take(int64(len(body)))
	if !fits && c.Request.Method == http.MethodGet { // Any other request has had its effect, so it cannot be refused.
		return fairshare.Full(errdefs.RateLimited)
	}
	c.Header().Set("Content-Length", strconv.Itoa(len(body)))
	c.WriteHeader(status)
	_, _ = c.out.Write(body) // The client may have gone.
	return nil
}

// ReplyNoContent responds with 204 if err is nil, and otherwise returns err.
func (c *Call) ReplyNoContent(err error) error {
	if err != nil {
		return err
	}
	return c.Reply(http.StatusNoContent, nil)
}

// StartLines begins a response of one JSON value per line. The result must be closed.
func (c *Call) StartLines(interval time.Duration, keepalive string) *LineWriter {
	StartStream(c, NDJSON)
	c.WriteHeader(http.StatusOK)
	return NewLineWriter(c.out, interval, keepalive)
}
