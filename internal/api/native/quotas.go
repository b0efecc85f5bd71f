package native

import (
	"context"
	"net/http"

	"ramet/internal/project/quota"
)

// Quota is what a project may have. A limit that is left out does not apply.
type Quota struct {
	Sandboxes         int    `json:"sandboxes,omitempty" minimum:"0" doc:"Running at once"`
	CPUs              int    `json:"cpus,omitempty" minimum:"0" doc:"Of its running sandboxes together"`
	MemoryMiB         int    `json:"memory_mib,omitempty" minimum:"0" doc:"Of its running sandboxes together, used or not"`
	GPUs              int    `json:"gpus,omitempty" minimum:"0" maximum:"1000000"`
	RequestsPerSecond int    `json:"requests_per_second,omitempty" minimum:"0" doc:"So many may also come at once"`
	VolumeMiB         int    `json:"volume_mib,omitempty" minimum:"0" maximum:"1000000000000" doc:"The sizes of its volumes together, used or not"`
	ArtifactMiB       int    `json:"artifact_mib,omitempty" minimum:"0" maximum:"1000000000000"`
	Isolation         string `json:"isolation,omitempty" enum:"gvisor,microvm" doc:"Of its sandboxes, unless they or their templates name one"`
}

// QuotaStatus is a quota, and what counts against it.
type QuotaStatus struct {
	Quota
	Used QuotaUse `json:"used"`
}

// QuotaUse is what a project's running sandboxes add up to.
type QuotaUse struct {
	Sandboxes int `json:"sandboxes"`
	CPUs      int `json:"cpus"`
	MemoryMiB int `json:"memory_mib"`
	GPUs      int `json:"gpus"`
}

func (s *server) registerQuotas() {
	const path = "/projects/{project}/quota"
	status := func(ctx context.Context, project string) (*body[QuotaStatus], error) {
		q, _ := s.Quotas.Get(project)
		used, err := s.Quotas.Running(ctx, project)
		return &body[QuotaStatus]{QuotaStatus{Quota{q.Sandboxes, q.CPUs, q.MemoryMiB, q.GPUs, q.RequestsPerSecond, q.VolumeMiB, q.ArtifactMiB, q.Isolation}, QuotaUse(used)}}, err
	}
	route(s, operation("getQuota", http.MethodGet, path, http.StatusOK, "Describe a project's quota, and its use"),
		func(ctx context.Context, in *InProject) (*body[QuotaStatus], error) {
			if err := maySee(ctx, in.Project); err != nil {
				return nil, err
			}
			return status(ctx, in.Project)
		})
	route(s, operation("setQuota", http.MethodPut, path, http.StatusOK, "Replace a project's quota"),
		func(ctx context.Context, in *struct {
			InProject
			Body Quota
		}) (*body[QuotaStatus], error) {
			if err := mayManage(ctx); err != nil {
				return nil, err
			}
			err := s.Quotas.Set(ctx, in.Project, quota.Quota{
				Use: quota.Use{Sandboxes: in.Body.Sandboxes, CPUs: in.Body.CPUs, MemoryMiB: in.Body.MemoryMiB, GPUs: in.Body.GPUs}, RequestsPerSecond: in.Body.RequestsPerSecond,
				VolumeMiB: in.Body.VolumeMiB, ArtifactMiB: in.Body.ArtifactMiB, Isolation: in.Body.Isolation,
			})
			if err != nil {
				return nil, err
			}
			return status(ctx, in.Project)
		})
}
