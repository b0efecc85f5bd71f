package native

import (
	"context"
	"net/http"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
)

// PauseSandbox says what a pause keeps.
type PauseSandbox struct {
	FilesOnly bool `json:"files_only,omitempty" doc:"Drop its processes and memory; it then boots afresh"`
}

// ResumeSandbox says how to resume.
type ResumeSandbox struct {
	TTLMS     *int64 `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"Default: the time to live that was last set"`
	FilesOnly bool   `json:"files_only,omitempty" doc:"Boot afresh on its files, as when its memory cannot run on this host"`
}

type pauseRoutes struct{ *server }

func (s pauseRoutes) register() {
	register(s, s.pauseSandbox, route{
		ID: "pauseSandbox", Pattern: "POST /sandboxes/{id}/pause", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Store a sandbox on disk, and free its memory",
	})
	register(s, s.resumeSandbox, route{
		ID: "resumeSandbox", Pattern: "POST /sandboxes/{id}/resume", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Resume a paused sandbox, also one that has lost state; a running one is left as it is",
	})
	register(s, s.closeSandbox, route{
		ID: "closeSandbox", Pattern: "POST /sandboxes/{id}/close", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Pause a persistent sandbox, and delete any other",
	})
}

type pauseSandboxInput struct {
	InSandbox
	Body *PauseSandbox
}

func (s pauseRoutes) pauseSandbox(ctx context.Context, in *pauseSandboxInput) (*body[Sandbox], error) {
	record, err := s.Lifecycle.Pause(ctx, projectOf(ctx), in.ID, sandbox.Content(orZero(in.Body).FilesOnly))
	return s.replySandbox(ctx, record, err)
}

type resumeSandboxInput struct {
	InSandbox
	Body *ResumeSandbox
}

func (s pauseRoutes) resumeSandbox(ctx context.Context, in *resumeSandboxInput) (*body[Sandbox], error) {
	options := orZero(in.Body)
	request := lifecycle.ResumeRequest{TTL: milliseconds(orZero(options.TTLMS)), FilesOnly: options.FilesOnly}
	record, err := s.Lifecycle.Resume(ctx, projectOf(ctx), in.ID, request)
	return s.replySandbox(ctx, record, err)
}

func (s pauseRoutes) closeSandbox(ctx context.Context, in *InSandbox) (*empty, error) {
	return nil, s.Lifecycle.PauseOrDelete(ctx, projectOf(ctx), in.ID)
}
