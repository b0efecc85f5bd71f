package database

import (
	"context"
	"database/sql"
	"time"

	"ramet/internal/project/apikey"
)

// InsertKey implements keys.Store.
func (s *KeyStore) InsertKey(ctx context.Context, k apikey.Key) error {
	defer s.tell(ctx)
	_, err := s.durable.exec(ctx, `INSERT INTO keys (id, hash, project, name, admin, scope, created_at, expires_at, made_by) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		k.ID, k.Hash, k.Project, k.Name, k.Admin, string(k.Scope), toMicros(k.CreatedAt), toMicros(k.ExpiresAt), k.MadeBy)
	return err
}

// DeleteKey implements keys.Store.
func (s *KeyStore) DeleteKey(ctx context.Context, id string, spared ...string) error {
	defer s.tell(ctx)
	var all []statement
	for _, other := range spared {
		all = append(all, statement{`UPDATE keys SET made_by = coalesce((SELECT made_by FROM keys WHERE id = ?), made_by) WHERE id = ?`, []any{id, other}})
	}
	all = append(all, statement{`WITH RECURSIVE ending (id) AS (SELECT id FROM keys WHERE id = ? UNION SELECT keys.id FROM keys JOIN ending ON made_by = ending.id)
		DELETE FROM keys WHERE id IN (SELECT id FROM ending)`, []any{id}})
	return s.durable.transact(ctx, all...)
}

// Revocations implements keys.Store.
func (s *KeyStore) Revocations(ctx context.Context) (map[string]time.Time, error) {
	latest := make(map[string]time.Time)
	_, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (project string, err error) {
		var at time.Time
		err = rows.Scan(&project, micros{&at})
		latest[project] = at
		return project, err
	}, `SELECT project, at FROM revocations`)
	return latest, err
}

// Keys implements keys.Store.
func (s *KeyStore) Keys(ctx context.Context) ([]apikey.Key, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (k apikey.Key, err error) {
		var created, expires int64
		err = rows.Scan(&k.ID, &k.Hash, &k.Project, &k.Name, &k.Admin, &k.Scope, &created, &expires, &k.MadeBy)
		k.CreatedAt, k.ExpiresAt = fromMicros(created), fromMicros(expires)
		return k, err
	}, `SELECT id, hash, project, name, admin, scope, created_at, expires_at, made_by FROM keys`)
}
