package database

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"ramet/internal/fleet"
	"ramet/internal/sandbox"
)

// FleetStore stores a fleet's nodes, their leases and placement pins, and which node owns each sandbox.
type FleetStore struct {
	*core
	self *postgresDialect
	// lease has a connection that no other work can hold up.
	lease     *pool
	sandboxes *SandboxStore
}

// Enrol makes the fleet if this is its first node, and returns the fleet's id. All nodes must give the same keyCheck.
func (s *FleetStore) Enrol(ctx context.Context, keyCheck string) (string, error) {
	values := params{"key_check": keyCheck}
	if err := s.durable.exec(ctx, `INSERT INTO fleet (key_check) VALUES (@key_check) ON CONFLICT DO NOTHING`, values); err != nil {
		return "", err
	}
	id, err := selectValue[string](ctx, s.readers, `SELECT id FROM fleet WHERE key_check = @key_check`, values)
	if err != nil {
		return "", err
	}
	if id == "" {
		return "", errors.New("RAMET_SECRETS_KEY is not the one that the fleet's other nodes have")
	}
	return id, nil
}

// JoinFleet implements fleet.Store.
func (s *FleetStore) JoinFleet(ctx context.Context, j fleet.Joining) (draining bool, err error) {
	if s.self.name == "" {
		s.self.name = j.Name
		s.self.price = j.Price
		s.self.onChange = j.Changed
	}
	if err := s.freeIfLost(ctx, j.Name); err != nil {
		return false, err
	}

	type result struct {
		incarnation int64
		draining    bool
	}
	resultColumns := func(r *result) columns { return columns{"incarnation": &r.incarnation, "draining": &r.draining} }
	// Another data directory may take over a name only once the fleet needs nothing of the old directory.
	const query = `INSERT INTO nodes AS n (name, disk_id, incarnation, address, joined_at, renewed_at, lease_us, load, profile)
		VALUES (@name, @disk_id, nextval('incarnation'), @address, now_us(), now_us(), @lease_us, '', '')
		ON CONFLICT (name) DO UPDATE SET disk_id = @disk_id, incarnation = excluded.incarnation, address = @address,
			joined_at = now_us(), renewed_at = now_us(), lease_us = @lease_us, lost = false, load = ''
		WHERE (n.disk_id = @disk_id OR (n.lost AND NOT EXISTS (SELECT FROM anchors WHERE node = @name)))
			AND NOT (n.lost AND EXISTS (SELECT FROM sandboxes WHERE node = @name AND state != 'ended'))
		RETURNING incarnation, draining`
	values := params{"name": j.Name, "disk_id": j.DiskID, "address": j.Address, "lease_us": j.Lease.Microseconds()}
	joined, err := selectAll(ctx, s.durable, resultColumns, query, values)
	if err != nil {
		return false, err
	}
	if len(joined) == 0 {
		return false, fmt.Errorf("the fleet has a node %s with another data directory; choose another --node-name, or once that one is lost remove it", j.Name)
	}
	s.self.beginIncarnation(joined[0].incarnation)
	return joined[0].draining, nil
}

// RenewLease implements fleet.Store.
func (s *FleetStore) RenewLease(ctx context.Context, load fleet.Load, profile *fleet.Profile) (lost bool, err error) {
	query := `UPDATE nodes SET renewed_at = now_us(), load = @load`
	if profile != nil {
		query += `, profile = @profile, revision = nextval('revision')`
	}
	query += ` WHERE name = @name AND incarnation = @incarnation AND NOT lost`
	values := params{"name": s.self.name, "incarnation": s.self.incarnation(), "load": asJSON(&load), "profile": asJSON(&profile)}
	renewed, err := s.lease.change(ctx, query, values)
	if err != nil {
		return false, err
	}
	return !renewed, nil
}

func memberColumns(m *fleet.Member) columns {
	return columns{
		"name":      &m.Name,
		"address":   &m.Address,
		"joined_at": micros{&m.JoinedAt},
		"silent_ns": &m.Silent,
		"lease_ns":  &m.Lease,
		"lost":      &m.Lost,
		"draining":  &m.Draining,
		"revision":  &m.Revision,
		"load":      asJSON(&m.Load),
		"profile":   asJSON(&m.Profile),
	}
}

// Members implements fleet.Store.
func (s *FleetStore) Members(ctx context.Context, known map[string]int64) ([]fleet.Member, error) {
	const query = `SELECT name, address, joined_at, (now_us() - renewed_at) * 1000 AS silent_ns, lease_us * 1000 AS lease_ns,
			lost, draining, revision, load, CASE WHEN seen IS NULL THEN profile END AS profile
		FROM nodes LEFT JOIN unnest(@known::bigint[]) AS seen ON seen = revision ORDER BY name`
	members, err := selectAll(ctx, s.readers, memberColumns, query, params{"known": slices.Collect(maps.Values(known))})
	for i := range members {
		if members[i].Load.Leaving {
			members[i].Draining = true
		}
	}
	return members, err
}

// SetDraining implements fleet.Store.
func (s *FleetStore) SetDraining(ctx context.Context, draining bool) error {
	return s.durable.exec(ctx, `UPDATE nodes SET draining = @draining WHERE name = @name`, params{"name": s.self.name, "draining": draining})
}

// LeaveFleet implements fleet.Store.
func (s *FleetStore) LeaveFleet(ctx context.Context) error {
	const resign = `DELETE FROM anchors WHERE node = @node AND name IN ('leader', 'builds')`
	// A sandbox has surely shared all of its steps only if its node has paused it.
	const releasePaused = `UPDATE sandboxes SET node = '' WHERE node = @node AND state = 'paused' AND cause IN (@requested, @unused, @expired, @moved)`
	values := params{"node": s.self.name, "requested": sandbox.Requested, "unused": sandbox.Unused, "expired": sandbox.Expired, "moved": sandbox.Moved}
	return s.durable.transact(ctx, newStatement(resign, values), newStatement(releasePaused, values))
}

// SetLeading implements fleet.Store.
func (s *FleetStore) SetLeading(leading bool) { s.self.leading.Store(leading) }

// Revisions implements fleet.Store.
func (s *FleetStore) Revisions(ctx context.Context) (map[string]int64, error) {
	asNumber := func(revision *int64) any { return revision }
	return selectMap(ctx, s.readers, asNumber, `SELECT topic AS key, revision AS value FROM revisions`)
}
