package ramet

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// Volume is a file system that outlives sandboxes, and that several can mount at once.
type Volume struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	SizeMiB   int    `json:"size_mib"`
	UsedBytes int64  `json:"used_bytes"`
	// Host marks a folder of the host's, which is read-only and is not measured.
	Host      bool      `json:"host,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// Mount puts a volume, by its name, at an absolute path in a sandbox.
type Mount struct {
	Volume   string `json:"volume"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

func volumePath(name string) string { return api + "/volumes/" + segment(name) }

// CreateVolume makes an empty one. A size of zero is 10 GiB.
func (c *Client) CreateVolume(ctx context.Context, name string, sizeMiB int) (Volume, error) {
	return answerTo[Volume](ctx, c, request{method: http.MethodPost, path: api + "/volumes", json: struct {
		Name    string `json:"name"`
		SizeMiB int    `json:"size_mib,omitempty"`
	}{name, sizeMiB}})
}

// GetVolume describes one.
func (c *Client) GetVolume(ctx context.Context, name string) (Volume, error) {
	return answerTo[Volume](ctx, c, request{method: http.MethodGet, path: volumePath(name)})
}

// Volumes lists the project's, and the host's folders that it may read.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	list, err := answerTo[struct{ Volumes []Volume }](ctx, c, request{method: http.MethodGet, path: api + "/volumes"})
	return list.Volumes, err
}

// ResizeVolume removes nothing, even if the volume holds more.
func (c *Client) ResizeVolume(ctx context.Context, name string, sizeMiB int) (Volume, error) {
	return answerTo[Volume](ctx, c, request{method: http.MethodPatch, path: volumePath(name), repeatable: true, json: map[string]int{"size_mib": sizeMiB}})
}

// DeleteVolume deletes one and its files. It takes force for one that is mounted; those sandboxes go on, and find the mount stale.
func (c *Client) DeleteVolume(ctx context.Context, name string, force bool) error {
	return c.call(ctx, request{method: http.MethodDelete, path: volumePath(name), query: queryOf("force", strconv.FormatBool(force))}, nil)
}

// VolumeFiles returns a volume's, without a sandbox. Paths begin at its root, and follow no link. As and Watch do not apply.
func (c *Client) VolumeFiles(name string) Files { return Files{client: c, owner: volumePath(name)} }

// SetMounts replaces all of a running or paused sandbox's.
func (s *Sandbox) SetMounts(ctx context.Context, mounts ...Mount) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPut, path: s.path() + "/mounts", repeatable: true, json: map[string][]Mount{"mounts": append([]Mount{}, mounts...)}})
}
