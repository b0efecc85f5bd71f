package ramet

import (
	"context"
	"net/http"
	"time"
)

// PauseOptions says what a pause keeps.
type PauseOptions struct {
	// FilesOnly drops the processes and their memory.
	FilesOnly bool `json:"files_only,omitempty"`
}

// Pause stores the sandbox on the server's disk, and frees its memory. Its next use resumes it.
func (s *Sandbox) Pause(ctx context.Context, options PauseOptions) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/pause", repeatable: true, json: options})
}

// ResumeOptions says how to resume.
type ResumeOptions struct {
	// TTL is by default the one that was last set.
	TTL time.Duration `json:"-"`
	// FilesOnly boots afresh on the sandbox's files.
	FilesOnly bool `json:"files_only,omitempty"`
}

// Resume returns once a paused sandbox takes commands. It leaves a running one as it is.
func (s *Sandbox) Resume(ctx context.Context, options ResumeOptions) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/resume", repeatable: true, json: struct {
		ResumeOptions
		TTL int64 `json:"ttl_ms,omitempty"`
	}{options, milliseconds(options.TTL)}})
}

// Close pauses a persistent sandbox, and deletes any other. One that is gone is no error.
func (s *Sandbox) Close(ctx context.Context) error {
	if err := s.client.end(ctx, request{method: http.MethodPost, path: s.path() + "/close"}); !Is(err, NotFound) {
		return err
	}
	return nil
}
