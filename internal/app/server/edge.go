package server

import (
	"context"
	"log/slog"
	"net"
	"time"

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
	handler, err := edge.Open(settings, options.Log)
	if err != nil {
		return err
	}
	defer handler.Close()
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return err
	}
	web, stopped := startServing(announce(listener, secured, options.Log), handler, options.Log)
	select {
	case err = <-stopped:
	case <-ctx.Done():
	}
	stopServing(web, 5*time.Second)
	return err
}
