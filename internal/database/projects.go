package database

import (
	"context"
	"database/sql"
	"encoding/json"

	"ramet/internal/network/controller"
	"ramet/internal/project/quota"
)

// PutCeiling implements network.Store.
func (s *NetworkStore) PutCeiling(ctx context.Context, project string, ceiling controller.Ceiling) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `INSERT INTO ceilings (project, ceiling) VALUES (?, ?) ON CONFLICT (project) DO UPDATE SET ceiling = excluded.ceiling`, project, encode(ceiling))
	return err
}

// Ceilings implements network.Store.
func (s *NetworkStore) Ceilings(ctx context.Context) (map[string]controller.Ceiling, error) {
	return byProject[controller.Ceiling](ctx, s.core, `SELECT project, ceiling FROM ceilings`)
}

// PutQuota implements quota.Store.
func (s *QuotaStore) PutQuota(ctx context.Context, project string, q quota.Quota) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `INSERT INTO quotas (project, quota) VALUES (?, ?) ON CONFLICT (project) DO UPDATE SET quota = excluded.quota`, project, encode(q))
	return err
}

// Quotas implements quota.Store.
func (s *QuotaStore) Quotas(ctx context.Context) (map[string]quota.Quota, error) {
	return byProject[quota.Quota](ctx, s.core, `SELECT project, quota FROM quotas`)
}

// Running implements quota.Store.
func (s *QuotaStore) Running(ctx context.Context, project string) (quota.Use, error) {
	found, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (u quota.Use, err error) {
		err = rows.Scan(&u.Sandboxes, &u.CPUs, &u.MemoryMiB, &u.GPUs)
		return u, err
	}, `SELECT count(*), coalesce(sum(cpus), 0), coalesce(sum(memory_mib), 0), coalesce(sum(gpus), 0) FROM sandboxes WHERE project = ? AND state = 'running'`, project)
	return append(found, quota.Use{})[0], err
}

// byProject runs a query for projects and their settings in JSON.
func byProject[Settings any](ctx context.Context, s *core, query string) (map[string]Settings, error) {
	all := make(map[string]Settings)
	_, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (settings Settings, err error) {
		var project string
		var encoded []byte
		if err = rows.Scan(&project, &encoded); err == nil {
			err = json.Unmarshal(encoded, &settings)
		}
		all[project] = settings
		return settings, err
	}, query)
	return all, err
}
