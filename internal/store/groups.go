package store

import (
	"context"
	"database/sql"

	"ramet/internal/sandbox"
)

// PutGroup implements sandbox.Store.
func (s *Store) PutGroup(ctx context.Context, g sandbox.Group) error {
	_, err := s.durable.exec(ctx, `INSERT OR REPLACE INTO groups (id, project, lease_ns, created_at, ending) VALUES (?, ?, ?, ?, ?)`,
		g.ID, g.Project, int64(g.Lease), toMicros(g.CreatedAt), g.Ending)
	return err
}

// DeleteGroup implements sandbox.Store.
func (s *Store) DeleteGroup(ctx context.Context, id string) error {
	_, err := s.durable.exec(ctx, `DELETE FROM groups WHERE id = ?`, id)
	return err
}

// Groups implements sandbox.Store.
func (s *Store) Groups(ctx context.Context) ([]sandbox.Group, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (g sandbox.Group, err error) {
		var created int64
		err = rows.Scan(&g.ID, &g.Project, &g.Lease, &created, &g.Ending)
		g.CreatedAt = fromMicros(created)
		return g, err
	}, `SELECT id, project, lease_ns, created_at, ending FROM groups`)
}
