package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// MaxJSONBody bounds a request that is read whole, unless it is code.
const MaxJSONBody = 4 << 20

// Route is one of another product's protocol.
type Route struct {
	// Operation is its name in metrics and the audit log.
	Operation string
	Scope     apikey.Scope
	// AcceptsToken says that it takes a sandbox's token, and Polled that it is not audited.
	AcceptsToken, Unaudited bool
	// MayStall says that its body may pause for any time.
	MayStall bool
	Identify func(*http.Request) (Caller, error)
	Handle   func(*Call) error
	// WriteError writes an error in the protocol's form.
	WriteError func(*Call, *errdefs.Error)
}

// Call is one request on a Route, and the writer of its answer.
type Call struct {
	Caller
	Request *http.Request
	// CreatedID is the id of what it has made, for the audit log.
	CreatedID string

	out      http.ResponseWriter
	answered bool
	// buffers are those of its project, and body is what it has of them for its own.
	buffers fairshare.Account
	body    *fairshare.Hold
	outcome errdefs.Code
}

// Serve returns a route's handler.
func (s *Services) Serve(route Route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		w.Header().Set("X-Content-Type-Options", "nosniff")
		c := &Call{Request: r, out: WithWriteTimeout(w), outcome: "ok"}
		var err error
		if c.Caller, err = route.Identify(r); err == nil {
			guarded := s.Guard(w, r, c.Holder())
			defer guarded.Finish()
			w, r = guarded, guarded.HTTP
			c.Request, c.out = r, WithWriteTimeout(w)
			c.buffers = s.Buffers.Of(c.Project)
			c.body = c.buffers.Hold()
			defer c.body.Release()
			target, inside := strings.TrimSpace(r.URL.Path+" "+r.URL.Query().Get("path")), ""
			if c.Sandbox != nil && route.AcceptsToken {
				target, inside = "/sandboxes/"+c.Sandbox.ID+target, c.Sandbox.ID
			}
			defer func() {
				entry := audit.Entry{At: began, Project: c.Project, Actor: c.Actor(), Address: r.RemoteAddr, Operation: route.Operation, Target: target, Made: c.CreatedID, Outcome: string(c.outcome)}
				s.RecordRequest(r.Context(), entry, map[bool]apikey.Scope{false: route.Scope, true: apikey.Read}[route.Unaudited], r.Method)
			}()
			if WatchBody(w, r, !route.MayStall); c.Credential == "" {
				err = c.Authorize(route.Scope, inside)
			}
		}
		if err == nil {
			_, err = ParseQuery(r)
		}
		if err == nil {
			err = route.Handle(c)
		}
		if err != nil {
			refusal := s.Classify(r.Context(), err)
			if c.RecordError(refusal); c.answered {
				c.Abort(refusal)
			}
			route.WriteError(c, refusal)
		}
	}
}

// ParseQuery fails where URL.Query would pass over a parameter. A list would then lose its filter.
func ParseQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, errdefs.Field("query", "is not escaped as a form: %.100s", err)
	}
	return query, nil
}

// Context is the request's.
func (c *Call) Context() context.Context { return c.Request.Context() }

// PathValue returns a part of the route's pattern.
func (c *Call) PathValue(name string) string { return c.Request.PathValue(name) }

// Query returns a parameter, or nothing.
func (c *Call) Query(name string) string { return c.Request.URL.Query().Get(name) }

// QueryInt returns a parameter that lies in a range, or its default.
func (c *Call) QueryInt(name string, least, most, usual int64) (int64, error) {
	if c.Query(name) == "" {
		return usual, nil
	} else if n, err := strconv.ParseInt(c.Query(name), 10, 64); err == nil && n >= least && n <= most {
		return n, nil
	}
	return 0, errdefs.Field(name, "must be a number from %d to %d", least, most)
}

// Header implements http.ResponseWriter.
func (c *Call) Header() http.Header { return c.out.Header() }

// WriteHeader implements http.ResponseWriter.
func (c *Call) WriteHeader(status int) {
	c.answered = true
	c.out.WriteHeader(status)
}

// Write counts data for as long as the client keeps it waiting.
func (c *Call) Write(data []byte) (int, error) {
	c.answered = true
	hold := c.buffers.Hold()
	if !hold.Take(int64(len(data))) {
		return 0, fairshare.Full(errdefs.Unavailable)
	}
	defer hold.Release()
	return c.out.Write(data)
}

// Flush implements http.Flusher.
func (c *Call) Flush() {
	c.answered = true
	_ = http.NewResponseController(c.out).Flush() // The next write fails too.
}

// RecordError records an error that the handler reports by itself.
func (c *Call) RecordError(err error) { c.outcome = errdefs.From(err).Code }

// Abort breaks the connection, which is the only way left to say that an answer is not whole.
func (c *Call) Abort(err error) {
	c.RecordError(err)
	c.Flush()
	panic(http.ErrAbortHandler)
}

// HoldBody counts the body until the call ends. Call it before up to some bytes of that are read into memory.
func (c *Call) HoldBody(most int64) error { return HoldBody(c.Request, c.body, most) }

// Decode reads a JSON body, which may be missing.
func (c *Call) Decode(value any) error { return c.DecodeUpTo(MaxJSONBody, value) }

// DecodeUpTo is Decode with another limit.
func (c *Call) DecodeUpTo(most int, value any) error {
	if err := c.HoldBody(int64(most)); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(c.Request.Body, int64(most)+1))
	if err != nil {
		return err
	} else if len(body) > most {
		return errdefs.New(errdefs.TooLarge, "the body is past the limit of %d bytes", most)
	}
	return DecodeStrictly(body, value)
}

// DecodeStrictly refuses an unknown option by name, since to ignore it would be to pretend that it holds.
func DecodeStrictly(body []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value)
	if err == io.EOF || (err == nil && len(bytes.TrimSpace(body[decoder.InputOffset():])) == 0) {
		return nil
	} else if err == nil {
		return errdefs.New(errdefs.Invalid, "the body has more than one JSON value")
	} else if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is && wrong.Field != "" {
		return errdefs.Field(wrong.Field[:min(len(wrong.Field), 100)], "cannot be this %.50s", wrong.Value)
	} else if name, is := strings.CutPrefix(err.Error(), "json: unknown field "); is {
		return Unsupported(strings.Trim(name[:min(len(name), 100)], `"`), "")
	}
	return errdefs.New(errdefs.Invalid, "the body is not JSON of this route's form: %.200s", err)
}

// Unsupported refuses an option.
func Unsupported(option, advice string) error {
	return errdefs.Field(option, "%s", strings.TrimSuffix("Ramet does not support this; "+advice, "; "))
}

// Reply answers with JSON, or for nil with no body.
func (c *Call) Reply(status int, value any) error {
	var body []byte
	if value != nil {
		var err error
		if body, err = json.Marshal(value); err != nil {
			return err
		}
		c.Header().Set("Content-Type", "application/json")
	}
	hold := c.buffers.Hold()
	defer hold.Release()
	if !hold.Take(int64(len(body))) && c.Request.Method == http.MethodGet { // Any other has had its effect.
		return fairshare.Full(errdefs.RateLimited)
	}
	c.Header().Set("Content-Length", strconv.Itoa(len(body)))
	c.WriteHeader(status)
	_, _ = c.out.Write(body) // The client may have gone.
	return nil
}

// ReplyNoContent answers with no content, unless there is an error.
func (c *Call) ReplyNoContent(err error) error {
	if err != nil {
		return err
	}
	return c.Reply(http.StatusNoContent, nil)
}

// Unknown handles a route that there is not.
func Unknown(c *Call) error {
	return errdefs.New(errdefs.NotFound, "Ramet has no route %.20s %.200s", c.Request.Method, c.Request.URL.Path)
}

// StartLines begins an answer of one JSON value per line.
func (c *Call) StartLines(interval time.Duration, keepalive string) *LineWriter {
	StartStream(c, NDJSON)
	c.WriteHeader(http.StatusOK)
	return NewLineWriter(c.out, interval, keepalive)
}

// Seconds converts a field that has whole ones. Zero is as soon as can be.
func Seconds(field string, seconds *int64, usual, most time.Duration) (time.Duration, error) {
	if seconds == nil {
		return usual, nil
	} else if *seconds < 0 || *seconds > int64(most/time.Second) {
		return 0, errdefs.Field(field, "must be from 0 to %d seconds", most/time.Second)
	}
	return max(time.Millisecond, time.Duration(*seconds)*time.Second), nil
}
