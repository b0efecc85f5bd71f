package native

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/fleet/routing"
)

// Health is the response of a server that is ready.
type Health struct {
	Status string `json:"status" enum:"ok"`
}

func (s *server) registerHealth() {
	huma.Register(s.operations, huma.Operation{
		OperationID: "health", Method: http.MethodGet, Path: "/healthz", Tags: []string{"server"},
		Security: []map[string][]string{{}},
		Summary:  "Succeeds once a create would work; until then, says what the server is doing",
	}, s.health)
	s.handlePublic("GET /healthz", routing.Health, s.handlers.ServeHTTP)
}

func (s *server) health(ctx context.Context, _ *empty) (*body[Health], error) {
	if err := s.Pools.Ready(); err != nil {
		return nil, s.publicError(ctx, err).withHeaders()
	}
	return reply(Health{Status: "ok"}), nil
}

// serveLiveness succeeds whenever the server runs, even without its database.
func serveLiveness(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }
