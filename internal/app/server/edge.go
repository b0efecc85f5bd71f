package server

import (
	"context"
	"log/slog"
	"net"
	"time"

	"ramet/internal/api/router"
	"ramet/internal/fleet/edge"
)

// EdgeOptions are the operator's settings for `ramet edge`.
type EdgeOptions struct {
	// Regions is the path of the file that lists the regions.
	Regions string
	Listen  string
	TLS     TLSOptions
	Log     *slog.Logger
}

// RunEdge serves until ctx ends.
func RunEdge(ctx context.Context, options EdgeOptions) error {
	settings, err := edge.ReadSettings(options.Regions)
	if err != nil {
		return err
	}
	secured, stopRenewing, err := options.TLS.config(ctx, "", "", options.Log)
	if err != nil {
		return err
	}
	defer stopRenewing()
	handler, err := edge.Open(settings, router.Routes(), options.Log)
	if err != nil {
		return err
	}
	defer handler.Close()
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return err
	}
	web := startWebServer(listener, secured, handler, options.Log)
	defer web.stop(5 * time.Second)
	return web.wait(ctx)
}
