package database

import (
	"context"
	"time"

	"ramet/internal/sandbox"
)

// ClaimSandbox implements fleet.Store.
func (s *FleetStore) ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error) {
	// A claim that lands unseen is harmless: the sandbox is then paused here.
	_, err := s.durable.exec(ctx, `UPDATE sandboxes SET node = ?1, stamp = ?2, node_price = ?4 WHERE id = ?3 AND node = '' AND state = 'paused' AND NOT (SELECT lost FROM nodes WHERE name = ?1)`,
		s.shared.node, s.shared.stamp.Add(1), id, s.shared.price)
	if err != nil {
		return sandbox.Record{}, err
	}
	return s.sandboxes.SandboxOfAnyProject(ctx, id)
}

// ReleaseSandbox implements fleet.Store.
func (s *FleetStore) ReleaseSandbox(ctx context.Context, id string) error {
	_, err := s.durable.exec(ctx, `UPDATE sandboxes SET node = '' WHERE id = ? AND node = ? AND state = 'paused' AND stamp <= ?`, id, s.shared.node, s.shared.stamp.Add(1))
	return err
}

// SandboxesInTransit implements fleet.Store.
func (s *FleetStore) SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error) {
	return selectAll(ctx, s.readers, scanSandbox, s.selectSandboxes()+`WHERE state = 'paused' AND cause = 'moved' AND paused_at < ? AND (node = ? OR (node = '' AND ?)) LIMIT 100`,
		toMicros(before), s.shared.node, s.shared.leads.Load())
}
