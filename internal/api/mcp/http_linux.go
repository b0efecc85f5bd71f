package mcp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	protocol "github.com/modelcontextprotocol/go-sdk/mcp"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
)

const sessionHeader = "Mcp-Session-Id"

// Takes reports whether a request is for the MCP server.
func Takes(r *http.Request) bool { return r.URL.Path == "/mcp" || r.URL.Path == "/mcp/" }

// nodeOf returns the node that has a request's session, if the request names one.
func nodeOf(r *http.Request) string {
	_, node, _ := strings.Cut(r.Header.Get(sessionHeader), ".")
	return node
}

// Handler serves streamable HTTP. It keeps sessions, since only a session can have a default sandbox.
type Handler struct {
	*routing.Mux
	services  api.Services
	transport http.Handler
	sessions  *sessions
}

type sessionKey struct{}

// NewHandler returns a Handler whose tools call the native API. It must be closed.
func NewHandler(services api.Services, native http.Handler) *Handler {
	h := &Handler{Mux: routing.NewMux(), services: services, sessions: newSessions(services, native)}
	h.transport = protocol.NewStreamableHTTPHandler(func(r *http.Request) *protocol.Server {
		return r.Context().Value(sessionKey{}).(*session).server
	}, &protocol.StreamableHTTPOptions{
		MaxRequestBodyBytes: api.MaxJSONBody, StreamKeepAlive: api.KeepaliveInterval,
		DisableLocalhostProtection: true, // It would refuse a proxy on this host, and a page that rebinds its name has no key.
	})
	for _, pattern := range []string{"/mcp", "/mcp/{$}"} {
		services.Register(h.Mux, api.Route{
			Operation: "mcp", Pattern: pattern, Handle: h.handle,
			Scope: apikey.Sandboxes, AcceptsToken: true,
			Routing:   routing.Rule{Node: routing.NamedNode, Region: routing.QueryRegion, Subject: nodeOf},
			Unaudited: true, // The audit log gets what the tools ask for, and not the messages that carry them.
			Identify:  h.identify, WriteError: refuse,
		})
	}
	return h
}

// Close ends the sessions. Their sandboxes are left to their leases.
func (h *Handler) Close() { h.sessions.close() }

func (h *Handler) identify(r *http.Request) (api.Caller, error) {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host {
		return api.Caller{}, errdefs.New(errdefs.PermissionDenied, "pages of the origin %.200q may not use this server", origin)
	}
	caller, err := h.services.IdentifyBearer(r)
	if errdefs.Is(err, errdefs.RateLimited) && r.Header.Get(sessionHeader) != "" {
		return caller, nil // A client would not send a cancellation again. The tools' own requests wait for the rate.
	}
	return caller, err
}

func (h *Handler) handle(c *api.Call) error {
	if err := readBody(c); err != nil {
		return err
	}
	s, err := h.sessionOf(c)
	if err != nil {
		return err
	}
	defer h.sessions.leave(s)
	switch c.Request.Method {
	case http.MethodGet:
		keepOpen(c, s)
	case http.MethodDelete:
		h.sessions.end(s)
		return c.ReplyNoContent(nil)
	default:
		c.Header().Set("X-Accel-Buffering", "no")
		h.transport.ServeHTTP(c, c.Request.WithContext(context.WithValue(c.Context(), sessionKey{}, s)))
		if !s.isConnected() { // It was a probe, or a handshake that failed.
			h.sessions.end(s)
		}
	}
	return nil
}

// readBody reads ahead of the transport, which would not say why the buffers had no room.
// The transport refuses a body that is too large.
func readBody(c *api.Call) error {
	if err := c.HoldBody(api.MaxJSONBody); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(c.Request.Body, api.MaxJSONBody+1))
	c.Request.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

func (h *Handler) sessionOf(c *api.Call) (*session, error) {
	if id := c.Request.Header.Get(sessionHeader); id != "" {
		return h.sessions.enter(c, id)
	}
	if c.Request.Method != http.MethodPost {
		return nil, errdefs.New(errdefs.Invalid, "this is an MCP server over streamable HTTP; a client begins with a POST of initialize")
	}
	options, err := parseOptions(c)
	if err != nil {
		return nil, errdefs.New(errdefs.Invalid, "%v", err)
	}
	return h.sessions.begin(c, options)
}

func parseOptions(c *api.Call) (Options, error) {
	options := Options{TTL: DefaultTTL}
	if c.Sandbox != nil {
		options.Sandbox = c.Sandbox.ID
	}
	query, err := url.ParseQuery(c.Request.URL.RawQuery)
	if err != nil {
		return options, fmt.Errorf("the URL's query: %w", err)
	}
	for name := range query {
		value := query.Get(name)
		switch name {
		case "sandbox":
			options.Sandbox = value
		case "template":
			options.Create.Template = value
		case "image":
			options.Create.Image = value
		case "ttl":
			options.TTL, err = time.ParseDuration(value)
			if err != nil {
				return options, fmt.Errorf("ttl: %.50q is not a duration such as 90s or 2h", value)
			}
		default:
			return options, fmt.Errorf("the URL takes sandbox, template, image and ttl, and not %.50q", name)
		}
	}
	return options, options.check()
}

// keepOpen serves the stream for messages that answer no request. There are none, but it shows that the client is still there.
func keepOpen(c *api.Call, s *session) {
	api.StartStream(c, "text/event-stream")
	c.WriteHeader(http.StatusOK)
	stream := api.NewLineWriter(c, api.KeepaliveInterval, ": keepalive\n")
	defer stream.Close()
	select {
	case <-c.Context().Done():
	case <-s.workspace.life.Done():
	}
}

// refuse answers in JSON-RPC's form, whose message clients show.
func refuse(c *api.Call, err *errdefs.Error) {
	switch err.Code {
	case errdefs.Unauthenticated:
		c.Header().Set("WWW-Authenticate", "Bearer")
	case errdefs.RateLimited, errdefs.Stopping:
		c.Header().Set("Retry-After", "1")
	}
	const invalidRequest = -32600
	_ = c.Reply(api.Status(err.Code), map[string]any{ // It can be encoded.
		"jsonrpc": "2.0", "id": nil, "error": map[string]any{"code": invalidRequest, "message": err.Message, "data": map[string]any{"code": err.Code}},
	})
}
