package database

import (
	"context"

	"ramet/internal/sandbox"
)

// GroupRecords stores the groups of sandboxes.
type GroupRecords struct{ *core }

func groupColumns(g *sandbox.Group) columns {
	return columns{
		"id":         &g.ID,
		"project":    &g.Project,
		"lease_ns":   &g.Lease,
		"created_at": micros{&g.CreatedAt},
		"ending":     &g.Ending,
	}
}

// PutGroup implements sandbox.Store.
func (s *GroupRecords) PutGroup(ctx context.Context, g sandbox.Group) error {
	query := insertInto("groups", groupColumns) + ` ON CONFLICT (id) DO UPDATE SET ending = excluded.ending`
	return s.durable.exec(ctx, query, groupColumns(&g))
}

// DeleteGroup implements sandbox.Store.
func (s *GroupRecords) DeleteGroup(ctx context.Context, id string) error {
	return s.durable.exec(ctx, `DELETE FROM groups WHERE id = @id`, params{"id": id})
}

// Groups implements sandbox.Store.
func (s *GroupRecords) Groups(ctx context.Context, id string) ([]sandbox.Group, error) {
	query := `SELECT ` + columnList(groupColumns) + ` FROM groups`
	if id != "" {
		query += ` WHERE id = @id`
	}
	return selectAll(ctx, s.readers, groupColumns, query, params{"id": id})
}
