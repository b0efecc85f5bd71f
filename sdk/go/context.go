package ramet

import (
	"context"
	"net/http"
)

// Context is one interpreter, with variables of its own.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	// State is idle, busy or dead.
	State string `json:"state"`
}

// ContextOptions describes a new interpreter.
type ContextOptions struct {
	Language string `json:"language,omitempty"`
	Dir      string `json:"cwd,omitempty"`
	User     string `json:"user,omitempty"`
}

// CreateContext starts another interpreter. Pass its ID in a Cell.
func (s *Sandbox) CreateContext(ctx context.Context, options ContextOptions) (created Context, err error) {
	err = s.client.call(ctx, request{method: http.MethodPost, path: s.path() + "/contexts", json: options, idempotencyKey: newIdempotencyKey()}, &created)
	return created, err
}

// Contexts lists the interpreters.
func (s *Sandbox) Contexts(ctx context.Context) ([]Context, error) {
	var answer struct {
		Contexts []Context `json:"contexts"`
	}
	err := s.client.call(ctx, request{method: http.MethodGet, path: s.path() + "/contexts"}, &answer)
	return answer.Contexts, err
}

func (s *Sandbox) contextPath(id string) string { return s.path() + "/contexts/" + segment(id) }

// RestartContext starts an interpreter afresh, without its variables.
func (s *Sandbox) RestartContext(ctx context.Context, id string) error {
	return s.client.call(ctx, request{method: http.MethodPost, path: s.contextPath(id) + "/restart"}, nil)
}

// InterruptContext interrupts the running cell, if there is one. The variables stay.
func (s *Sandbox) InterruptContext(ctx context.Context, id string) error {
	return s.client.call(ctx, request{method: http.MethodPost, path: s.contextPath(id) + "/interrupt"}, nil)
}

// DeleteContext ends an interpreter with all that it started.
func (s *Sandbox) DeleteContext(ctx context.Context, id string) error {
	return s.client.call(ctx, request{method: http.MethodDelete, path: s.contextPath(id)}, nil)
}
