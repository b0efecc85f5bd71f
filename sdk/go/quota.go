package ramet

import (
	"context"
	"net/http"
)

// Use is a number of running sandboxes, and the sum of their sizes.
type Use struct {
	Sandboxes int `json:"sandboxes,omitempty"`
	CPUs      int `json:"cpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	GPUs      int `json:"gpus,omitempty"`
}

// Quota is what a project may have. Zero is no limit.
type Quota struct {
	Use
	RequestsPerSecond int `json:"requests_per_second,omitempty"`
	// VolumeMiB bounds the sizes of its volumes together, used or not.
	VolumeMiB   int `json:"volume_mib,omitempty"`
	ArtifactMiB int `json:"artifact_mib,omitempty"`
	// Isolation is that of its sandboxes, unless they or their templates name one.
	Isolation string `json:"isolation,omitempty"`
}

func quotaPath(project string) string { return api + "/projects/" + segment(project) + "/quota" }

// Quota returns a project's, and what counts against it.
func (c *Client) Quota(ctx context.Context, project string) (quota Quota, used Use, err error) {
	err = c.call(ctx, request{method: http.MethodGet, path: quotaPath(project)}, &struct {
		*Quota
		Used *Use `json:"used"`
	}{&quota, &used})
	return quota, used, err
}

// SetQuota replaces a project's. What runs beyond it runs on. It takes an admin key.
func (c *Client) SetQuota(ctx context.Context, project string, quota Quota) error {
	return c.call(ctx, request{method: http.MethodPut, path: quotaPath(project), repeatable: true, json: quota}, nil)
}
