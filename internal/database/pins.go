package database

import "context"

// A placement pin names the one node that has something of a project's: its volumes, its builds, or one of its links.
// The leader has a pin without a project. The pins are in the table anchors.

// dropPins deletes the pins of @node, except those that lead to volumes which still exist.
const dropPins = `DELETE FROM anchors WHERE node = @node AND (name != 'volumes' OR NOT EXISTS (SELECT FROM volumes WHERE project = anchors.project))`

// DropPins implements fleet.Store.
func (s *FleetStore) DropPins(ctx context.Context) error {
	return s.durable.exec(ctx, dropPins+` AND name != 'leader'`, params{"node": s.self.name})
}

// dropUnusedLinkPins deletes the pins of the links that are over an hour old, and that no sandbox uses.
func (s *FleetStore) dropUnusedLinkPins(ctx context.Context) error {
	const query = `DELETE FROM anchors WHERE name LIKE 'link:%' AND created_at < now_us() - 3600e6 AND NOT EXISTS (
		SELECT FROM sandboxes WHERE node = anchors.node AND project = anchors.project AND state != 'ended'
		AND instr(network, '"link":"' || substr(anchors.name, 6) || '"') > 0)`
	return s.quick.exec(ctx, query, nil)
}

// Pin implements fleet.Store.
func (s *FleetStore) Pin(ctx context.Context, project, name, proposed string) (string, error) {
	values := params{"project": project, "name": name, "proposed": proposed}
	if proposed != "" {
		const propose = `INSERT INTO anchors (project, name, node) SELECT @project, @name, name FROM nodes WHERE name = @proposed AND NOT lost
			ON CONFLICT DO NOTHING`
		if err := s.durable.exec(ctx, propose, values); err != nil {
			return "", err
		}
	}
	return selectValue[string](ctx, s.readers, `SELECT node FROM anchors WHERE project = @project AND name = @name`, values)
}

// MovePin implements fleet.Store.
func (s *FleetStore) MovePin(ctx context.Context, project, name, to string) error {
	const query = `UPDATE anchors SET node = @to WHERE project = @project AND name = @name AND node = @from`
	values := params{"project": project, "name": name, "from": s.self.name, "to": to}
	return s.dialect.retryUntilKnown(func() error { return s.durable.exec(ctx, query, values) })
}

// VolumeHomes implements fleet.Store.
func (s *FleetStore) VolumeHomes(ctx context.Context) (map[string][]string, error) {
	const query = `SELECT node AS key, json_agg(project ORDER BY project) AS value FROM anchors
		WHERE name = 'volumes' AND EXISTS (SELECT FROM volumes WHERE project = anchors.project) GROUP BY node`
	return selectMap(ctx, s.readers, asJSON[[]string], query)
}
