package database

import (
	"context"

	"ramet/internal/project/quota"
)

// QuotaStore stores the projects' quotas.
type QuotaStore struct{ *core }

// PutQuota implements quota.Store.
func (s *QuotaStore) PutQuota(ctx context.Context, project string, q quota.Quota) error {
	defer s.dialect.cachedTableChanged(ctx)
	const query = `INSERT INTO quotas (project, quota) VALUES (@project, @quota) ON CONFLICT (project) DO UPDATE SET quota = excluded.quota`
	return s.durable.exec(ctx, query, params{"project": project, "quota": asJSON(&q)})
}

// Quotas implements quota.Store.
func (s *QuotaStore) Quotas(ctx context.Context) (map[string]quota.Quota, error) {
	return selectMap(ctx, s.readers, asJSON[quota.Quota], `SELECT project AS key, quota AS value FROM quotas`)
}

// Running implements quota.Store.
func (s *QuotaStore) Running(ctx context.Context, project string) (quota.Use, error) {
	resultColumns := func(u *quota.Use) columns {
		return columns{"sandboxes": &u.Sandboxes, "cpus": &u.CPUs, "memory_mib": &u.MemoryMiB, "gpus": &u.GPUs}
	}
	const query = `SELECT count(*) AS sandboxes, coalesce(sum(cpus), 0) AS cpus, coalesce(sum(memory_mib), 0) AS memory_mib, coalesce(sum(gpus), 0) AS gpus
		FROM sandboxes WHERE project = @project AND state = 'running'`
	return selectFirst(ctx, s.readers, resultColumns, query, params{"project": project})
}
