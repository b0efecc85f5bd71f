package database

import (
	"context"
	"time"

	"ramet/internal/sandbox"
)

// ClaimSandbox implements fleet.Store.
func (s *FleetStore) ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error) {
	// A claim whose answer is lost does no harm: the sandbox is then paused on this node.
	const query = `UPDATE sandboxes SET node = @node, stamp = @fencing_token, node_price = @price
		WHERE id = @id AND node = '' AND state = 'paused' AND NOT ` + nodeIsLost
	values := params{"id": id, "node": s.self.name, "price": s.self.price, "fencing_token": s.self.nextFencingToken()}
	if err := s.durable.exec(ctx, query, values); err != nil {
		return sandbox.Record{}, err
	}
	return s.sandboxes.SandboxOfAnyProject(ctx, id)
}

// ReleaseSandbox implements fleet.Store.
func (s *FleetStore) ReleaseSandbox(ctx context.Context, id string) error {
	const query = `UPDATE sandboxes SET node = '' WHERE id = @id AND node = @node AND state = 'paused' AND stamp <= @fencing_token`
	return s.durable.exec(ctx, query, params{"id": id, "node": s.self.name, "fencing_token": s.self.nextFencingToken()})
}

// SandboxesInTransit implements fleet.Store.
func (s *FleetStore) SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error) {
	const where = `state = 'paused' AND cause = 'moved' AND paused_at < @before AND (node = @node OR (node = '' AND @is_leader)) LIMIT 100`
	values := params{"before": toMicros(before), "node": s.self.name, "is_leader": s.self.isLeader()}
	return s.sandboxes.selectSandboxes(ctx, s.readers, where, values)
}

// Steps implements fleet.Store.
func (s *FleetStore) Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error) {
	return s.sandboxes.Steps(ctx, sandboxID, from, limit)
}
