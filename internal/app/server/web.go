package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"ramet/internal/api/portproxy"
)

// listen takes the server's port early, so that a port in use stops the start before anything has changed.
func (s *server) listen(ctx context.Context) (err error) {
	s.listener, err = net.Listen("tcp", s.options.Listen)
	if err != nil {
		return err
	}
	s.closers.pushFunc(func() { _ = s.listener.Close() }) // serve has usually closed it.
	s.domain, err = portproxy.ParseDomain(s.options.Domain, s.options.TLS.enabled(), s.port())
	if err != nil {
		return err
	}
	config, stopRenewing, err := s.options.TLS.config(ctx, s.domain.Name, s.data.path, s.log)
	if err != nil {
		return err
	}
	s.tls = config
	s.closers.pushFunc(stopRenewing)
	return nil
}

func (s *server) port() uint16 { return s.listener.Addr().(*net.TCPAddr).AddrPort().Port() }

// serve answers requests until ctx ends. It closes the sandboxes before it returns.
func (s *server) serve(ctx context.Context) error {
	web := startWebServer(s.listener, s.tls, s.handler, s.log)
	err := s.prepareSandboxes(ctx)
	if err == nil {
		s.log.Info("ready")
		tellSystemdReady()
		err = web.wait(ctx)
	}
	if ctx.Err() != nil { // A start that was asked to stop has not failed.
		err = nil
	}
	_ = s.listener.Close()
	s.engine.Close() // This ends the streams, each with an error that says to try again.
	web.stop(time.Second)
	return err
}

// webServer is an HTTP server that is running.
type webServer struct {
	http   *http.Server
	failed chan error
}

// startWebServer takes a nil config for plain HTTP.
func startWebServer(listener net.Listener, config *tls.Config, handler http.Handler, log *slog.Logger) *webServer {
	scheme := "http"
	if config != nil {
		scheme = "https"
		listener = tls.NewListener(listener, config)
	}
	log.Info("listening on " + scheme + "://" + listener.Addr().String())
	web := &webServer{
		http: &http.Server{
			Handler:           handler,
			ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
			ReadHeaderTimeout: 10 * time.Second,
			IdleTimeout:       2 * time.Minute,
			MaxHeaderBytes:    64 << 10,
		},
		failed: make(chan error, 1),
	}
	go func() { web.failed <- web.http.Serve(listener) }()
	return web
}

// wait returns nil when ctx ends, or an error when the server stops by itself.
func (w *webServer) wait(ctx context.Context) error {
	select {
	case err := <-w.failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// stop gives the requests in flight some time, and then cuts off those that are left.
func (w *webServer) stop(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = w.http.Shutdown(ctx)
	_ = w.http.Close()
}

// tellSystemdReady does nothing unless systemd has started the server.
func tellSystemdReady() {
	systemd, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET"))
	if err != nil {
		return
	}
	defer systemd.Close()
	_, _ = systemd.Write([]byte("READY=1")) // systemd reports it if this does not arrive.
}
