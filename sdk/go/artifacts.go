package ramet

import (
	"context"
	"io"
	"net/http"
	"time"
)

// Artifact is a file that was saved from a sandbox, and outlives it.
type Artifact struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	SandboxID string    `json:"sandbox_id"`
	Path      string    `json:"path"`
	SizeBytes int64     `json:"size_bytes"`
	SHA256    string    `json:"sha256"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// ArtifactOptions describes one to save.
type ArtifactOptions struct {
	// Name is what a download is called, by default as the file is.
	Name string `json:"name,omitempty"`
	User string `json:"user,omitempty"`
	// TTL is by default for ever.
	TTL time.Duration `json:"-"`
}

// SaveArtifact keeps a file, or a directory as tar.
func (s *Sandbox) SaveArtifact(ctx context.Context, path string, options ArtifactOptions) (Artifact, error) {
	return answerTo[Artifact](ctx, s.client, request{method: http.MethodPost, path: s.path() + "/artifacts", json: struct {
		Path string `json:"path"`
		ArtifactOptions
		ttl
	}{path, options, ttl{MS: milliseconds(options.TTL)}}})
}

func artifactPath(id string) string { return api + "/artifacts/" + segment(id) }

// Artifacts lists the project's, newest first, or with an id those of one sandbox.
func (c *Client) Artifacts(ctx context.Context, sandboxID string) ([]Artifact, error) {
	return listAll[Artifact](ctx, c, "/artifacts", "artifacts", queryOf("sandbox", sandboxID))
}

// GetArtifact describes one.
func (c *Client) GetArtifact(ctx context.Context, id string) (Artifact, error) {
	return answerTo[Artifact](ctx, c, request{method: http.MethodGet, path: artifactPath(id)})
}

// OpenArtifact reads one.
func (c *Client) OpenArtifact(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: artifactPath(id) + "/content"})
}

// DeleteArtifact also ends its links.
func (c *Client) DeleteArtifact(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: artifactPath(id)})
}

// LinkArtifact makes a link that works for a time, by default an hour.
func (c *Client) LinkArtifact(ctx context.Context, id string, validFor time.Duration) (Link, error) {
	return answerTo[Link](ctx, c, request{method: http.MethodPost, path: artifactPath(id) + "/links", repeatable: true, json: ttl{MS: milliseconds(validFor)}})
}
