package database

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ramet/internal/fleet"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Enrol makes the fleet if this is its first node, and returns its id. keyCheck must be the same for all.
func (s *FleetStore) Enrol(ctx context.Context, keyCheck string) (id string, err error) {
	if _, err := s.durable.exec(ctx, `INSERT INTO fleet (key_check) VALUES (?) ON CONFLICT DO NOTHING`, keyCheck); err != nil {
		return "", err
	}
	if id, err = selectOne[string](ctx, s.readers, `SELECT id FROM fleet WHERE key_check = ?`, keyCheck); err == nil && id == "" {
		err = errors.New("RAMET_SECRETS_KEY is not the one that the fleet's other nodes have")
	}
	return id, err
}

// JoinFleet implements fleet.Store.
func (s *FleetStore) JoinFleet(ctx context.Context, j fleet.Joining) (draining bool, err error) {
	if s.shared.node == "" {
		s.shared.node, s.shared.price, s.shared.changed = j.Name, j.Price, j.Changed
	}
	if err := s.freeLost(ctx, j.Name); err != nil {
		return false, err
	}
	// Another disk may have the name only once nothing is left that the old one had.
	joined, err := selectAll(ctx, s.durable, func(rows *sql.Rows) (incarnation int64, err error) {
		err = rows.Scan(&incarnation, &draining)
		return incarnation, err
	}, `INSERT INTO nodes AS n (name, disk_id, incarnation, address, joined_at, renewed_at, lease_us, load, profile) VALUES (?1, ?2, nextval('incarnation'), ?3, now_us(), now_us(), ?4, '', '')
		ON CONFLICT (name) DO UPDATE SET disk_id = ?2, incarnation = excluded.incarnation, address = ?3, joined_at = now_us(), renewed_at = now_us(), lease_us = ?4, lost = false, load = ''
		WHERE (n.disk_id = ?2 OR (n.lost AND NOT EXISTS (SELECT FROM anchors WHERE node = ?1))) AND NOT (n.lost AND EXISTS (SELECT FROM sandboxes WHERE node = ?1 AND state != 'ended'))
		RETURNING incarnation, draining`, j.Name, j.DiskID, j.Address, j.Lease.Microseconds())
	if err == nil && len(joined) == 0 {
		err = fmt.Errorf("the fleet has a node %s with another data directory; choose another --node-name, or once that one is lost remove it", j.Name)
	} else if err == nil {
		s.shared.stamp.Store(joined[0] << 36)
	}
	return draining, err
}

// RenewLease implements fleet.Store.
func (s *FleetStore) RenewLease(ctx context.Context, load fleet.Load, profile *fleet.Profile) (lost bool, err error) {
	query, args := `UPDATE nodes SET renewed_at = now_us(), load = ?3`, []any{s.shared.node, s.shared.stamp.Load() >> 36, encode(load)}
	if profile != nil {
		query, args = query+`, profile = ?4, revision = nextval('revision')`, append(args, encode(profile))
	}
	renewed, err := s.shared.lease.exec(ctx, query+` WHERE name = ?1 AND incarnation = ?2 AND NOT lost`, args...)
	return err == nil && renewed == 0, err
}

// Members implements fleet.Store.
func (s *FleetStore) Members(ctx context.Context, known map[string]int64) ([]fleet.Member, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (m fleet.Member, err error) {
		var load, profile []byte
		err = rows.Scan(&m.Name, &m.Address, micros{&m.JoinedAt}, &m.Silent, &m.Lease, &m.Lost, &m.Draining, &m.Revision, &load, &profile)
		err = errors.Join(err, decode(load, &m.Load), decode(profile, &m.Profile))
		m.Draining = m.Draining || m.Load.Leaving
		return m, err
	}, `SELECT name, address, joined_at, (now_us() - renewed_at) * 1000, lease_us * 1000, lost, draining, revision, load, CASE WHEN seen IS NULL THEN profile END
		FROM nodes LEFT JOIN unnest(?::bigint[]) AS seen ON seen = revision ORDER BY name`, slices.Collect(maps.Values(known)))
}

// DeclareLost implements fleet.Store.
func (s *FleetStore) DeclareLost(ctx context.Context, node string) (bool, error) {
	declared, err := s.durable.exec(ctx, `UPDATE nodes SET lost = true WHERE name = ? AND NOT lost AND renewed_at + lease_us < now_us()`, node)
	if err == nil {
		_, err = s.durable.exec(ctx, dropAnchors+`node = ?1 AND (SELECT lost FROM nodes WHERE name = ?1)`, node)
	}
	return declared > 0, err
}

// FreeLost implements fleet.Store.
func (s *FleetStore) FreeLost(ctx context.Context) error {
	lost, err := selectAll(ctx, s.readers, scanOne[string], `SELECT name FROM nodes AS n WHERE lost AND (
		EXISTS (SELECT FROM sandboxes WHERE node = n.name AND state IN ('running', 'paused')) OR EXISTS (SELECT FROM anchors WHERE node = n.name AND name != 'volumes'))`)
	for i := 0; err == nil && i < len(lost); i++ {
		err = s.freeLost(ctx, lost[i])
	}
	if err == nil { // A link that nobody uses is tied to no node.
		_, err = s.quick.exec(ctx, `DELETE FROM anchors WHERE name LIKE 'link:%' AND created_at < now_us() - 3600e6 AND NOT EXISTS (
			SELECT FROM sandboxes WHERE node = anchors.node AND project = anchors.project AND state != 'ended' AND instr(network, '"link":"' || substr(anchors.name, 6) || '"') > 0)`)
	}
	return err
}

// freeLost does nothing unless the node is lost.
func (s *FleetStore) freeLost(ctx context.Context, node string) error {
	const isLost = `(SELECT lost FROM nodes WHERE name = ?)`
	defer s.announce()
	if lost, err := selectOne[bool](ctx, s.readers, `SELECT lost FROM nodes WHERE name = ?`, node); err != nil || !lost {
		return err
	}
	running, err := s.sandboxes.Sandboxes(ctx, sandbox.Query{State: sandbox.Running, Node: node})
	for i := 0; err == nil && i < len(running); i++ {
		r, before := &running[i], running[i]
		r.LoseNode()
		// Its own last write may land first, and then stands.
		_, err = s.durable.exec(ctx, updateSandbox+` WHERE id = ? AND node = ? AND state = 'running' AND machine_id = ? AND snapshot = ? AND `+isLost,
			append(changeable(r), r.ID, node, before.MachineID, before.Snapshot, node)...)
	}
	if err != nil {
		return err
	}
	return s.shared.slow.transact(ctx, append(failBuilds(node, time.Now(), "The build failed: its node was lost\n"),
		statement{`SELECT FROM nodes WHERE name = ? FOR SHARE`, []any{node}},
		statement{`UPDATE steps SET snapshot = '', bytes = 0, failure = ? WHERE sandbox_id IN (SELECT id FROM sandboxes WHERE node = ? AND state = 'paused') AND ` + isLost + `
			AND snapshot != '' AND NOT EXISTS (SELECT FROM bundles WHERE name = 'snapshots/' || snapshot)`, []any{sandbox.StepNodeLost, node, node}},
		statement{`UPDATE sandboxes SET node = '' WHERE node = ? AND state = 'paused' AND ` + isLost, []any{node, node}},
		statement{dropAnchors + `node = ? AND ` + isLost, []any{node, node}},
	)...)
}

// SetDraining implements fleet.Store.
func (s *FleetStore) SetDraining(ctx context.Context, draining bool) error {
	return s.durable.transact(ctx, statement{`UPDATE nodes SET draining = ? WHERE name = ?`, []any{draining, s.shared.node}})
}

// RemoveNode implements fleet.Store.
func (s *FleetStore) RemoveNode(ctx context.Context, node string, force bool) error {
	lost, err := selectAll(ctx, s.readers, scanOne[bool], `SELECT lost FROM nodes WHERE name = ?`, node)
	homes, homesErr := s.VolumeHomes(ctx)
	if err := cmp.Or(err, homesErr); err != nil {
		return err
	} else if len(lost) == 0 {
		return errdefs.New(errdefs.NotFound, "there is no node %.70q", node)
	} else if !lost[0] {
		return errNotLost
	} else if len(homes[node]) > 0 && !force {
		return errdefs.New(errdefs.Conflict, "the node has the only copy of the volumes of %s; start it and drain it, or force this to give them up", strings.Join(homes[node], ", "))
	} else if err := s.freeLost(ctx, node); err != nil {
		return err
	}
	return s.durable.transactOr(ctx, errNotLost, statement{`WITH gone AS (DELETE FROM nodes WHERE name = ? AND lost RETURNING name),
		loose AS (DELETE FROM anchors WHERE node IN (SELECT name FROM gone) RETURNING project, name),
		marks AS (DELETE FROM usage_marks WHERE node IN (SELECT name FROM gone)),
		given_up AS (DELETE FROM volumes WHERE project IN (SELECT project FROM loose WHERE name = 'volumes'))
		SELECT FROM gone`, []any{node}})
}

var errNotLost = errdefs.New(errdefs.Conflict, "the node's lease holds; drain it, stop its server, and wait until it is lost")

// LeaveFleet implements fleet.Store.
func (s *FleetStore) LeaveFleet(ctx context.Context) error {
	return s.durable.transact(ctx,
		statement{`DELETE FROM anchors WHERE node = ? AND name IN ('leader', 'builds')`, []any{s.shared.node}},
		// Only one that has been paused by its node has surely shared all its steps.
		statement{`UPDATE sandboxes SET node = '' WHERE node = ? AND state = 'paused' AND cause IN (?, ?, ?, ?)`, []any{s.shared.node, sandbox.Requested, sandbox.Unused, sandbox.Expired, sandbox.Moved}},
	)
}

// SetLeading implements fleet.Store.
func (s *FleetStore) SetLeading(leading bool) { s.shared.leads.Store(leading) }

// Revisions implements fleet.Store.
func (s *FleetStore) Revisions(ctx context.Context) (map[string]int64, error) {
	return byProject[int64](ctx, s.core, `SELECT topic, revision::text FROM revisions`)
}
