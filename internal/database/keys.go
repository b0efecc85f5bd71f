package database

import (
	"context"
	"time"

	"ramet/internal/project/apikey"
)

// KeyStore stores API keys, and when each project last revoked one.
type KeyStore struct{ *core }

func keyColumns(k *apikey.Key) columns {
	return columns{
		"id":         &k.ID,
		"hash":       &k.Hash,
		"project":    &k.Project,
		"name":       &k.Name,
		"admin":      &k.Admin,
		"scope":      &k.Scope,
		"created_at": micros{&k.CreatedAt},
		"expires_at": micros{&k.ExpiresAt},
		"made_by":    &k.MadeBy,
	}
}

// InsertKey implements apikey.Store.
func (s *KeyStore) InsertKey(ctx context.Context, k apikey.Key) error {
	defer s.dialect.cachedTableChanged(ctx)
	return s.durable.exec(ctx, insertInto("keys", keyColumns)+` ON CONFLICT DO NOTHING`, keyColumns(&k))
}

// DeleteKey implements apikey.Store.
func (s *KeyStore) DeleteKey(ctx context.Context, id string, spared ...string) error {
	defer s.dialect.cachedTableChanged(ctx)
	// A spared key takes the deleted key's place below that key's maker.
	const spare = `UPDATE keys SET made_by = coalesce((SELECT made_by FROM keys WHERE id = @id), made_by) WHERE id = @spared`
	const deleteWithDescendants = `WITH RECURSIVE ending (id) AS (
			SELECT id FROM keys WHERE id = @id UNION SELECT keys.id FROM keys JOIN ending ON made_by = ending.id)
		DELETE FROM keys WHERE id IN (SELECT id FROM ending)`
	var statements []statement
	for _, other := range spared {
		statements = append(statements, newStatement(spare, params{"id": id, "spared": other}))
	}
	statements = append(statements, newStatement(deleteWithDescendants, params{"id": id}))
	return s.durable.transact(ctx, statements...)
}

// Keys implements apikey.Store.
func (s *KeyStore) Keys(ctx context.Context) ([]apikey.Key, error) {
	return selectAll(ctx, s.readers, keyColumns, `SELECT `+columnList(keyColumns)+` FROM keys`, nil)
}

// Revocations implements apikey.Store.
func (s *KeyStore) Revocations(ctx context.Context) (map[string]time.Time, error) {
	asTime := func(at *time.Time) any { return micros{at} }
	return selectMap(ctx, s.readers, asTime, `SELECT project AS key, at AS value FROM revocations`)
}
