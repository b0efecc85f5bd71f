package store

import (
	"context"
	"database/sql"
	"encoding/json"

	"ramet/internal/secrets"
)

// PutSecret implements secrets.Store.
func (s *Store) PutSecret(ctx context.Context, r secrets.Record) error {
	_, err := s.durable.exec(ctx, `INSERT INTO secrets (project, name, binding, sealed, created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (project, name) DO UPDATE SET binding = excluded.binding, sealed = excluded.sealed, updated_at = excluded.updated_at`,
		r.Project, r.Name, encode(r.Binding), r.Sealed, toMicros(r.CreatedAt), toMicros(r.UpdatedAt))
	return err
}

// DeleteSecret implements secrets.Store.
func (s *Store) DeleteSecret(ctx context.Context, project, name string) (bool, error) {
	deleted, err := s.durable.exec(ctx, `DELETE FROM secrets WHERE project = ? AND name = ?`, project, name)
	return deleted > 0, err
}

// Secrets implements secrets.Store.
func (s *Store) Secrets(ctx context.Context, project, name string) ([]secrets.Record, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (r secrets.Record, err error) {
		var binding []byte
		var created, updated int64
		if err = rows.Scan(&r.Project, &r.Name, &binding, &r.Sealed, &created, &updated); err == nil {
			err = json.Unmarshal(binding, &r.Binding)
		}
		r.CreatedAt, r.UpdatedAt = fromMicros(created), fromMicros(updated)
		return r, err
	}, `SELECT project, name, binding, sealed, created_at, updated_at FROM secrets WHERE project = ?1 AND ?2 IN ('', name) ORDER BY name`, project, name)
}
