package database

import (
	"context"
	"database/sql"

	"ramet/internal/sandbox"
)

// PutGroup implements sandbox.Store.
func (s *GroupRecords) PutGroup(ctx context.Context, g sandbox.Group) error {
	_, err := s.durable.exec(ctx, `INSERT INTO groups (id, project, lease_ns, created_at, ending) VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET ending = excluded.ending`,
		g.ID, g.Project, int64(g.Lease), toMicros(g.CreatedAt), g.Ending)
	return err
}

// DeleteGroup implements sandbox.Store.
func (s *GroupRecords) DeleteGroup(ctx context.Context, id string) error {
	_, err := s.durable.exec(ctx, `DELETE FROM groups WHERE id = ?`, id)
	return err
}

// Groups implements sandbox.Store.
func (s *GroupRecords) Groups(ctx context.Context, id string) ([]sandbox.Group, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (g sandbox.Group, err error) {
		var created int64
		err = rows.Scan(&g.ID, &g.Project, &g.Lease, &created, &g.Ending)
		g.CreatedAt = fromMicros(created)
		return g, err
	}, `SELECT id, project, lease_ns, created_at, ending FROM groups WHERE `+map[bool]string{false: `id = ?1`, true: `?1 = ''`}[id == ""], id)
}
