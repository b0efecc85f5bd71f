package native

import (
	"context"
	"net/http"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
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

type quotaRoutes struct{ *server }

func (s quotaRoutes) register() {
	register(s, s.getQuota, route{
		ID: "getQuota", Pattern: "GET /projects/{project}/quota", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.Anywhere,
		Summary: "Describe a project's quota, and its use",
	})
	register(s, s.setQuota, route{
		ID: "setQuota", Pattern: "PUT /projects/{project}/quota", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: toEveryRegion,
		Summary: "Replace a project's quota",
	})
}

func (s quotaRoutes) getQuota(ctx context.Context, in *InProject) (*body[QuotaStatus], error) {
	if err := callerOf(ctx).AuthorizeProject(in.Project); err != nil {
		return nil, err
	}
	return s.replyQuota(ctx, in.Project)
}

type setQuotaInput struct {
	InProject
	Body Quota
}

func (s quotaRoutes) setQuota(ctx context.Context, in *setQuotaInput) (*body[QuotaStatus], error) {
	q := in.Body
	err := s.Quotas.Set(ctx, in.Project, quota.Quota{
		Use:               quota.Use{Sandboxes: q.Sandboxes, CPUs: q.CPUs, MemoryMiB: q.MemoryMiB, GPUs: q.GPUs},
		RequestsPerSecond: q.RequestsPerSecond,
		VolumeMiB:         q.VolumeMiB,
		ArtifactMiB:       q.ArtifactMiB,
		Isolation:         q.Isolation,
	})
	if err != nil {
		return nil, err
	}
	return s.replyQuota(ctx, in.Project)
}

func (s quotaRoutes) replyQuota(ctx context.Context, project string) (*body[QuotaStatus], error) {
	q, _ := s.Quotas.Get(project)
	used, err := s.Quotas.Running(ctx, project)
	if err != nil {
		return nil, err
	}
	limits := Quota{
		Sandboxes: q.Sandboxes, CPUs: q.CPUs, MemoryMiB: q.MemoryMiB, GPUs: q.GPUs,
		RequestsPerSecond: q.RequestsPerSecond, VolumeMiB: q.VolumeMiB, ArtifactMiB: q.ArtifactMiB, Isolation: q.Isolation,
	}
	return reply(QuotaStatus{Quota: limits, Used: QuotaUse(used)}), nil
}
