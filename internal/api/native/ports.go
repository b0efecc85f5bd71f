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

	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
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

func (s *server) ownerOf(ctx context.Context, in *AtPort) (sandbox.Record, error) {
	record, err := s.Sandboxes.Get(ctx, keyOf(ctx).Project, in.ID)
	if err == nil && record.State == sandbox.Ended {
		err = errdefs.New(errdefs.SandboxEnded, "sandbox %s has ended (%s): %s", record.ID, record.EndReason, record.EndDetail)
	}
	return record, err
}

func (s *server) registerPorts() {
	const path = "/sandboxes/{id}/ports/{port}"
	routeWithin(s, operation("getPort", http.MethodGet, path, http.StatusOK, "Get a port's URL"), (*AtPort).sandboxID,
		func(ctx context.Context, in *AtPort) (*body[Port], error) {
			record, err := s.ownerOf(ctx, in)
			if err != nil {
				return nil, err
			}
			token := s.Access.Issue(record, holder(ctx)).PortToken()
			return &body[Port]{Port{s.Domain.URL(record.ID, uint16(in.Port)), s.Public.IsPublic(record, uint16(in.Port)), token}}, nil
		})
	type linkRequest struct {
		AtPort
		Body *CreateLink
	}
	routeWithin(s, operation("createLink", http.MethodPost, path+"/links", http.StatusCreated, "Sign a link that opens a port for a time, or until the caller's key ends"), (*linkRequest).sandboxID,
		func(ctx context.Context, in *linkRequest) (*body[Link], error) {
			record, err := s.ownerOf(ctx, &in.AtPort)
			if err != nil {
				return nil, err
			}
			grant := s.Access.Issue(record, holder(ctx))
			ttl := cmp.Or(time.Duration(orZero(orZero(in.Body).TTLMS))*time.Millisecond, time.Hour)
			until := time.Now().UTC().Add(ttl + time.Second - 1).Truncate(time.Second)
			return &body[Link]{Link{s.Domain.Link(record.ID, grant, uint16(in.Port), until), until}}, nil
		})
	type tunnelRequest struct {
		AtPort
		Upgrade string `header:"Upgrade"`
	}
	tunnel := operation("openTunnel", http.MethodGet, path+"/tunnel", http.StatusSwitchingProtocols, "Turn this HTTP/1.1 connection into one to a port")
	tunnel.Description = "Each direction is frames of a 4-byte big-endian length and that many bytes. An empty frame ends it; to hang up without one is a reset."
	// The handler checks this itself, to say why it may be missing.
	tunnel.Parameters = []*huma.Param{{Name: "Upgrade", In: "header", Required: true, Schema: &huma.Schema{Type: huma.TypeString, Enum: []any{ramet.TunnelProtocol}}}}
	routeWithin(s, tunnel, (*tunnelRequest).sandboxID, func(ctx context.Context, in *tunnelRequest) (*huma.StreamResponse, error) {
		if !strings.EqualFold(in.Upgrade, ramet.TunnelProtocol) {
			return nil, errdefs.Field("Upgrade", "must be %s, over HTTP/1.1; a proxy in between must pass it on", ramet.TunnelProtocol)
		}
		inner, err := s.Sandboxes.Dial(ctx, keyOf(ctx).Project, in.ID, uint16(in.Port), true)
		return &huma.StreamResponse{Body: func(ctx huma.Context) { joinTunnel(ctx, inner) }}, err
	})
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
