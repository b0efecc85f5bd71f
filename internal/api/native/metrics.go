package native

import (
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/sys/errdefs"
)

const metricsPath = "/metrics"

func (s *server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	if err := s.authorizeScrape(r); err != nil {
		writeError(w, s.publicError(r.Context(), err))
		return
	}
	s.Metrics.ServeHTTP(w, r)
}

// authorizeScrape accepts the key for metrics, or an admin key.
func (s *server) authorizeScrape(r *http.Request) error {
	if s.MetricsKey != "" && apikey.Same(api.Bearer(r), s.MetricsKey) {
		return nil
	}
	caller, err := s.IdentifyBearer(r)
	if err != nil {
		return err
	}
	err = caller.AuthorizeAdmin()
	if err != nil {
		s.RecordRequest(r.Context(), audit.Entry{
			At: time.Now(), Project: caller.Project, Actor: caller.Actor(), Address: r.RemoteAddr,
			Operation: "metrics", Target: metricsPath, Outcome: string(errdefs.PermissionDenied),
		}, apikey.Read, r.Method)
	}
	return err
}
