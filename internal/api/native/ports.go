package native

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/fleet/routing"
	"ramet/internal/network/traffic"
	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
	ramet "ramet/sdk/go"
)

// AtPort is the part of a route that names a sandbox's port.
type AtPort struct {
	InSandbox
	Port int `path:"port" minimum:"1" maximum:"65535"`
}

// Port says how to reach a port over HTTP.
type Port struct {
	URL    string `json:"url"`
	Public bool   `json:"public"`
	Token  string `json:"token" doc:"Opens all of the sandbox's port URLs, in the header X-Ramet-Token, until the caller's key ends"`
}

// CreateLink is the request for a signed link.
type CreateLink struct {
	TTLMS *int64 `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"Default: an hour"`
}

// Link opens one port in a browser.
type Link struct {
	URL       string    `json:"url" doc:"Its query works with any path"`
	ExpiresAt time.Time `json:"expires_at"`
}

type portRoutes struct{ *server }

func (s portRoutes) register() {
	register(s, s.getPort, route{
		ID: "getPort", Pattern: "GET /sandboxes/{id}/ports/{port}", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Get a port's URL",
	})
	register(s, s.createLink, route{
		ID: "createLink", Pattern: "POST /sandboxes/{id}/ports/{port}/links", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Sign a link that opens a port for a time, or until the caller's key ends",
	})
	register(s, s.openTunnel, route{
		ID: "openTunnel", Pattern: "GET /sandboxes/{id}/ports/{port}/tunnel", Status: http.StatusSwitchingProtocols,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Document: documentTunnel,
		Summary:  "Turn this HTTP/1.1 connection into one to a port",
	})
}

func (s portRoutes) getPort(ctx context.Context, in *AtPort) (*body[Port], error) {
	record, err := s.Sandboxes.GetLive(ctx, projectOf(ctx), in.ID)
	if err != nil {
		return nil, err
	}
	port := uint16(in.Port)
	grant := s.Access.Issue(record, callerOf(ctx).Holder())
	return reply(Port{URL: s.Domain.URL(record.ID, port), Public: s.Public.IsPublic(record, port), Token: grant.PortToken()}), nil
}

type createLinkInput struct {
	AtPort
	Body *CreateLink
}

func (s portRoutes) createLink(ctx context.Context, in *createLinkInput) (*body[Link], error) {
	record, err := s.Sandboxes.GetLive(ctx, projectOf(ctx), in.ID)
	if err != nil {
		return nil, err
	}
	grant := s.Access.Issue(record, callerOf(ctx).Holder())
	ttl := cmp.Or(milliseconds(orZero(orZero(in.Body).TTLMS)), time.Hour)
	until := time.Now().UTC().Add(ttl + time.Second - 1).Truncate(time.Second) // A link has whole seconds.
	return reply(Link{URL: s.Domain.Link(record.ID, grant, uint16(in.Port), until), ExpiresAt: until}), nil
}

func documentTunnel(op *huma.Operation) {
	op.Description = "Each direction is frames of a 4-byte big-endian length and that many bytes. An empty frame ends it; to hang up without one is a reset."
	// The handler checks this header by itself, to say why it may be missing.
	op.Parameters = []*huma.Param{{
		Name: "Upgrade", In: "header", Required: true,
		Schema: &huma.Schema{Type: huma.TypeString, Enum: []any{ramet.TunnelProtocol}},
	}}
}

type openTunnelInput struct {
	AtPort
	Upgrade string `header:"Upgrade"`
}

func (s portRoutes) openTunnel(ctx context.Context, in *openTunnelInput) (*huma.StreamResponse, error) {
	if !strings.EqualFold(in.Upgrade, ramet.TunnelProtocol) {
		return nil, errdefs.Field("Upgrade", "must be %s, over HTTP/1.1; a proxy in between must pass it on", ramet.TunnelProtocol)
	}
	inner, err := s.Sessions.Dial(ctx, projectOf(ctx), in.ID, uint16(in.Port))
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(ctx huma.Context) { joinTunnel(ctx, inner) }}, nil
}

func joinTunnel(ctx huma.Context, inner traffic.Stream) {
	_, w := humago.Unwrap(ctx)
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		inner.Reset()
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+ramet.TunnelProtocol+"\r\n\r\n") // A failure shows again below.
	_ = traffic.Join(inner, ramet.NewTunnel(struct {
		io.Reader
		io.WriteCloser
	}{buffered, conn})) // Each side has been told.
}
