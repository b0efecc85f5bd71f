package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"time"

	"ramet/internal/sandbox"
)

// announce takes a nil config for plain HTTP.
func announce(listener net.Listener, secured *tls.Config, log *slog.Logger) net.Listener {
	scheme := "http"
	if secured != nil {
		scheme, listener = "https", tls.NewListener(listener, secured)
	}
	log.Info("listening on " + scheme + "://" + listener.Addr().String())
	return listener
}

func startServing(listener net.Listener, handler http.Handler, log *slog.Logger) (*http.Server, <-chan error) {
	web := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	stopped := make(chan error, 1)
	go func() { stopped <- web.Serve(listener) }()
	return web, stopped
}

func stopServing(web *http.Server, grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = web.Shutdown(ctx) // Whoever is left is cut off.
	_ = web.Close()
}

// serve closes the manager before it returns.
func serve(ctx context.Context, listener net.Listener, handler http.Handler, manager *sandbox.Manager, diskLeft func() int64, log *slog.Logger) error {
	web, stopped := startServing(listener, handler, log)
	err := prepare(ctx, manager, diskLeft, log)
	if err == nil {
		log.Info("ready")
		tellSystemdReady()
		select {
		case err = <-stopped:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		err = nil
	}
	_ = listener.Close()
	manager.Close() // This ends the streams, each with an error that says to try again.
	stopServing(web, time.Second)
	return err
}
