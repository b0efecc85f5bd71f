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
	// Regions is the path of its file.
	Regions, Listen string
	TLS             TLSOptions
	Log             *slog.Logger
}

// RunEdge serves until ctx ends.
func RunEdge(ctx context.Context, options EdgeOptions) error {
	settings, err := edge.ReadSettings(options.Regions)
	if err != nil {
		return err
	}
	secured, _, err := options.TLS.config(ctx, "", "", options.Log)
	if err != nil {
		return err
	}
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
