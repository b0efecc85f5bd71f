package store

import (
	"context"
	"database/sql"
	"encoding/json"

	"ramet/internal/network"
	"ramet/internal/quota"
)

// PutCeiling implements network.Store.
func (s *Store) PutCeiling(ctx context.Context, project string, ceiling network.Ceiling) error {
	_, err := s.durable.exec(ctx, `INSERT OR REPLACE INTO ceilings (project, ceiling) VALUES (?, ?)`, project, encode(ceiling))
	return err
}

// Ceilings implements network.Store.
func (s *Store) Ceilings(ctx context.Context) (map[string]network.Ceiling, error) {
	return byProject[network.Ceiling](ctx, s, `SELECT project, ceiling FROM ceilings`)
}

// PutQuota implements quota.Store.
func (s *Store) PutQuota(ctx context.Context, project string, q quota.Quota) error {
	_, err := s.durable.exec(ctx, `INSERT OR REPLACE INTO quotas (project, quota) VALUES (?, ?)`, project, encode(q))
	return err
}

// Quotas implements quota.Store.
func (s *Store) Quotas(ctx context.Context) (map[string]quota.Quota, error) {
	return byProject[quota.Quota](ctx, s, `SELECT project, quota FROM quotas`)
}

// byProject runs a query for projects and their settings in JSON.
func byProject[Settings any](ctx context.Context, s *Store, query string) (map[string]Settings, error) {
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
