package database

import (
	"context"
	"database/sql"
)

// DropAnchors implements fleet.Store.
func (s *FleetStore) DropAnchors(ctx context.Context) error {
	return s.durable.transact(ctx, statement{dropAnchors + `name != 'leader' AND node = ?`, []any{s.shared.node}})
}

// dropAnchors leaves those of volumes that there are.
const dropAnchors = `DELETE FROM anchors WHERE (name != 'volumes' OR NOT EXISTS (SELECT FROM volumes WHERE project = anchors.project)) AND `

// Anchor implements fleet.Store.
func (s *FleetStore) Anchor(ctx context.Context, project, name, proposed string) (string, error) {
	if proposed != "" {
		if _, err := s.durable.exec(ctx, `INSERT INTO anchors SELECT ?, ?, name FROM nodes WHERE name = ? AND NOT lost ON CONFLICT DO NOTHING`, project, name, proposed); err != nil {
			return "", err
		}
	}
	return selectOne[string](ctx, s.readers, `SELECT node FROM anchors WHERE project = ? AND name = ?`, project, name)
}

// MoveAnchor implements fleet.Store.
func (s *FleetStore) MoveAnchor(ctx context.Context, project, name, to string) error {
	return s.settle(func() error {
		return s.durable.transact(ctx, statement{`UPDATE anchors SET node = ? WHERE project = ? AND name = ? AND node = ?`, []any{to, project, name, s.shared.node}})
	})
}

// VolumeHomes implements fleet.Store.
func (s *FleetStore) VolumeHomes(ctx context.Context) (map[string][]string, error) {
	homes := make(map[string][]string)
	_, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (node string, err error) {
		var project string
		err = rows.Scan(&node, &project)
		homes[node] = append(homes[node], project)
		return node, err
	}, `SELECT node, project FROM anchors WHERE name = 'volumes' AND EXISTS (SELECT FROM volumes WHERE project = anchors.project) ORDER BY project`)
	return homes, err
}
