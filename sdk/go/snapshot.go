package ramet

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Snapshot is a stored state of a sandbox. Its name works wherever its id does.
type Snapshot struct {
	ID        string `json:"id"`
	Name      string `json:"name,omitempty"`
	SandboxID string `json:"sandbox_id,omitempty"`
	Template  string `json:"template"`
	FilesOnly bool   `json:"files_only"`
	// SizeBytes includes what it shares with other snapshots.
	SizeBytes int64     `json:"size_bytes"`
	CreatedAt time.Time `json:"created_at"`
	// Archived means that its next use takes longer.
	Archived bool `json:"archived,omitempty"`
	// Network has the rules and limits that its sandbox had, and that new ones inherit.
	Network Network `json:"network,omitzero"`
}

// SnapshotOptions describes a snapshot to take.
type SnapshotOptions struct {
	Name      string `json:"name,omitempty"`
	FilesOnly bool   `json:"files_only,omitempty"`
}

// Snapshot stores the sandbox's present state. The sandbox stays as it is.
func (s *Sandbox) Snapshot(ctx context.Context, options SnapshotOptions) (snapshot Snapshot, err error) {
	err = s.client.call(ctx, request{method: http.MethodPost, path: s.path() + "/snapshots", json: options}, &snapshot)
	return snapshot, err
}

// RollBack replaces the sandbox's processes, memory and files with a snapshot's.
func (s *Sandbox) RollBack(ctx context.Context, snapshot string) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/rollback", json: map[string]string{"snapshot": snapshot}})
}

func snapshotPath(id string) string { return api + "/snapshots/" + segment(id) }

// GetSnapshot describes a snapshot.
func (c *Client) GetSnapshot(ctx context.Context, id string) (snapshot Snapshot, err error) {
	err = c.call(ctx, request{method: http.MethodGet, path: snapshotPath(id)}, &snapshot)
	return snapshot, err
}

// ListSnapshots returns the project's snapshots, newest first.
func (c *Client) ListSnapshots(ctx context.Context) ([]Snapshot, error) {
	return listAll[Snapshot](ctx, c, "/snapshots", "snapshots", nil)
}

// DeleteSnapshot harms no sandbox that was made from it.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: snapshotPath(id)})
}

// ChangedFile is a name that a snapshot has changed over its image, or a directory above one.
type ChangedFile struct {
	Path string `json:"path"`
	// Type is file, directory, symlink, hardlink, deleted or other.
	Type string `json:"type"`
	Size int64  `json:"size"`
	Mode string `json:"mode"`
	// Opaque marks a directory that hides all that the image has below it.
	Opaque bool `json:"opaque,omitempty"`
}

// SnapshotFiles lists what a snapshot has changed, without starting a sandbox.
func (c *Client) SnapshotFiles(ctx context.Context, id string) ([]ChangedFile, error) {
	var answer struct {
		Files []ChangedFile `json:"files"`
	}
	err := c.call(ctx, request{method: http.MethodGet, path: snapshotPath(id) + "/files"}, &answer)
	return answer.Files, err
}

// ExportOptions says what an export holds. By default that is the snapshot's files and its image.
type ExportOptions struct {
	// WithoutImage leaves out the template's image, for a server that has it.
	WithoutImage bool
	// WithVariables includes the sandbox's variables.
	WithVariables bool
	// WithMemory includes its programs and their memory, and so its variables and all else that they have seen.
	WithMemory bool
}

// ExportSnapshot returns a snapshot as one file.
func (c *Client) ExportSnapshot(ctx context.Context, id string, options ExportOptions) (io.ReadCloser, error) {
	query := url.Values{"without_image": {strconv.FormatBool(options.WithoutImage)}}
	if options.WithVariables {
		query.Set("with_variables", "true")
	}
	if options.WithMemory {
		query.Set("with_memory", "true")
	}
	return c.open(ctx, request{method: http.MethodGet, path: snapshotPath(id) + "/export", query: query})
}

// ImportSnapshot stores an export. Without an admin key it takes only the files. name may be empty.
func (c *Client) ImportSnapshot(ctx context.Context, name string, export io.Reader) (snapshot Snapshot, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: api + "/snapshots", query: url.Values{"name": {name}}, stream: io.NopCloser(export)}, &snapshot)
	return snapshot, err
}
