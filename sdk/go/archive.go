package ramet

import (
	"context"
	"io"
	"net/http"
	"strconv"
)

// Archive pauses the sandbox, and moves it to the server's archive now. Its next use fetches it.
func (s *Sandbox) Archive(ctx context.Context) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/archive", repeatable: true})
}

// ArchiveSnapshot moves one to the server's archive now.
func (c *Client) ArchiveSnapshot(ctx context.Context, id string) (Snapshot, error) {
	return answerTo[Snapshot](ctx, c, request{method: http.MethodPost, path: snapshotPath(id) + "/archive", repeatable: true})
}

// ArchiveStatus describes a server's archive.
type ArchiveStatus struct {
	Snapshots int `json:"snapshots"`
	// UnderOldKeys are still to be encrypted anew after a rotation.
	UnderOldKeys int   `json:"under_old_keys"`
	Objects      int   `json:"objects"`
	SizeBytes    int64 `json:"size_bytes"`
}

// ArchiveStatus takes an admin key.
func (c *Client) ArchiveStatus(ctx context.Context) (ArchiveStatus, error) {
	return answerTo[ArchiveStatus](ctx, c, request{method: http.MethodGet, path: api + "/archive"})
}

// RotateArchiveKey replaces the archive's keys. What it holds is encrypted anew in the background. It takes an admin key.
func (c *Client) RotateArchiveKey(ctx context.Context) (ArchiveStatus, error) {
	return answerTo[ArchiveStatus](ctx, c, request{method: http.MethodPost, path: api + "/archive/rotate"})
}

// BackupOptions says what a backup holds.
type BackupOptions struct {
	// WithKeys adds the data directory's keys and certificates, and the sandboxes' tokens, in the clear.
	WithKeys bool
	// WithoutKeys leaves those out, which is the default.
	WithoutKeys bool
}

// Backup returns all that the server keeps, for `ramet restore`. It takes an admin key.
func (c *Client) Backup(ctx context.Context, options BackupOptions) (io.ReadCloser, error) {
	// A server of the first release knows only without_keys, and otherwise adds them.
	withoutKeys := options.WithoutKeys || !options.WithKeys
	query := queryOf("with_keys", strconv.FormatBool(options.WithKeys), "without_keys", strconv.FormatBool(withoutKeys))
	return c.open(ctx, request{method: http.MethodPost, path: api + "/backup", query: query})
}
