package database

import (
	"context"
	"database/sql"
	"errors"

	"ramet/internal/project/secrets"
)

// PutSecret implements secrets.Store.
func (s *SecretStore) PutSecret(ctx context.Context, r secrets.Record) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `INSERT INTO secrets (project, name, binding, sealed, created_at, updated_at, labels) VALUES (?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (project, name) DO UPDATE SET binding = excluded.binding, sealed = excluded.sealed, updated_at = excluded.updated_at,
			labels = excluded.labels, version = secrets.version + 1`,
		r.Project, r.Name, encode(r.Binding), r.Sealed, toMicros(r.CreatedAt), toMicros(r.UpdatedAt), encodeLabels(r.Labels))
	return err
}

// InsertSecret implements secrets.Store.
func (s *SecretStore) InsertSecret(ctx context.Context, r secrets.Record) (bool, error) {
	defer s.tell(ctx)
	inserted, err := s.durable.exec(ctx, `INSERT INTO secrets (project, name, binding, sealed, created_at, updated_at, labels) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		r.Project, r.Name, encode(r.Binding), r.Sealed, toMicros(r.CreatedAt), toMicros(r.UpdatedAt), encodeLabels(r.Labels))
	return inserted > 0, err
}

// UpdateSecret implements secrets.Store.
func (s *SecretStore) UpdateSecret(ctx context.Context, r secrets.Record, was []byte) (bool, error) {
	defer s.tell(ctx)
	updated, err := s.durable.exec(ctx, `UPDATE secrets SET sealed = ?, updated_at = ?, labels = ?, version = ? WHERE project = ? AND name = ? AND sealed = ?`,
		r.Sealed, toMicros(r.UpdatedAt), encodeLabels(r.Labels), r.Version, r.Project, r.Name, was)
	return updated > 0, err
}

// BindSecret implements secrets.Store.
func (s *SecretStore) BindSecret(ctx context.Context, r secrets.Record, was []byte) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `UPDATE secrets SET binding = ?, sealed = ? WHERE project = ? AND name = ? AND sealed = ?`, encode(r.Binding), r.Sealed, r.Project, r.Name, was)
	return err
}

// DeleteSecret implements secrets.Store.
func (s *SecretStore) DeleteSecret(ctx context.Context, project, name string) (bool, error) {
	defer s.tell(ctx)
	deleted, err := s.durable.exec(ctx, `DELETE FROM secrets WHERE project = ? AND name = ?`, project, name)
	return deleted > 0, err
}

// Secrets implements secrets.Store.
func (s *SecretStore) Secrets(ctx context.Context, project, name string) ([]secrets.Record, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (r secrets.Record, err error) {
		var binding, labels []byte
		var created, updated int64
		if err = rows.Scan(&r.Project, &r.Name, &binding, &r.Sealed, &created, &updated, &r.Version, &labels); err == nil {
			err = errors.Join(decode(binding, &r.Binding), decode(labels, &r.Labels))
		}
		r.CreatedAt, r.UpdatedAt = fromMicros(created), fromMicros(updated)
		return r, err
	}, `SELECT project, name, binding, sealed, created_at, updated_at, version, labels FROM secrets WHERE project = ?1 AND ?2 IN ('', name) ORDER BY name`, project, name)
}
