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
	if secret := api.Bearer(r); s.MetricsKey == "" || !apikey.Same(secret, s.MetricsKey) {
		who, err := s.Identify(r, secret)
		if err == nil && !who.Admin {
			s.RecordRequest(r.Context(), audit.Entry{At: time.Now(), Project: who.Project, Actor: who.Actor(), Address: r.RemoteAddr, Operation: "metrics", Target: metricsPath, Outcome: string(errdefs.PermissionDenied)}, apikey.Read, r.Method)
			err = errNotOperator
		}
		if err != nil {
			writeError(w, s.publicError(r.Context(), err))
			return
		}
	}
	s.Metrics.ServeHTTP(w, r)
}
