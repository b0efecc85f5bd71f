package store

import (
	"context"
	"database/sql"

	"ramet/internal/keys"
)

// InsertKey implements keys.Store.
func (s *Store) InsertKey(ctx context.Context, k keys.Key) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `INSERT INTO keys (id, hash, project, name, admin, scope, created_at, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		k.ID, k.Hash, k.Project, k.Name, k.Admin, string(k.Scope), toMicros(k.CreatedAt), toMicros(k.ExpiresAt))
	return err
}

// DeleteKey implements keys.Store.
func (s *Store) DeleteKey(ctx context.Context, id string) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `DELETE FROM keys WHERE id = ?`, id)
	return err
}

// Keys implements keys.Store.
func (s *Store) Keys(ctx context.Context) ([]keys.Key, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (k keys.Key, err error) {
		var created, expires int64
		err = rows.Scan(&k.ID, &k.Hash, &k.Project, &k.Name, &k.Admin, &k.Scope, &created, &expires)
		k.CreatedAt, k.ExpiresAt = fromMicros(created), fromMicros(expires)
		return k, err
	}, `SELECT id, hash, project, name, admin, scope, created_at, expires_at FROM keys`)
}
