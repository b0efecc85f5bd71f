package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/sandbox"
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

func (s *server) registerPauses() {
	route(s, operation("pauseSandbox", http.MethodPost, "/sandboxes/{id}/pause", http.StatusOK, "Store a sandbox on disk, and free its memory"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body *PauseSandbox
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.Pause(ctx, keyOf(ctx).Project, in.ID, orZero(in.Body).FilesOnly))
		})
	route(s, operation("resumeSandbox", http.MethodPost, "/sandboxes/{id}/resume", http.StatusOK, "Resume a paused sandbox, also one that has lost state; a running one is left as it is"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body *ResumeSandbox
		}) (*body[Sandbox], error) {
			asked := orZero(in.Body)
			return described(s.Sandboxes.Resume(ctx, keyOf(ctx).Project, in.ID, sandbox.ResumeRequest{
				TTL: time.Duration(orZero(asked.TTLMS)) * time.Millisecond, FilesOnly: asked.FilesOnly,
			}))
		})
	route(s, operation("closeSandbox", http.MethodPost, "/sandboxes/{id}/close", http.StatusNoContent, "Pause a persistent sandbox, and delete any other"),
		func(ctx context.Context, in *InSandbox) (*struct{}, error) {
			return nil, s.Sandboxes.Dismiss(ctx, keyOf(ctx).Project, in.ID)
		})
}
