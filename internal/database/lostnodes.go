package database

import (
	"context"
	"strings"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// nodeIsLost guards each write on behalf of a lost node, since the node may join again at any moment.
const nodeIsLost = `(SELECT lost FROM nodes WHERE name = @node)`

// DeclareLost implements fleet.Store.
func (s *FleetStore) DeclareLost(ctx context.Context, node string) (bool, error) {
	const query = `UPDATE nodes SET lost = true WHERE name = @node AND NOT lost AND renewed_at + lease_us < now_us()`
	declared, err := s.durable.change(ctx, query, params{"node": node})
	if err != nil {
		return false, err
	}
	return declared, s.durable.exec(ctx, dropPins+` AND `+nodeIsLost, params{"node": node})
}

// FreeLost implements fleet.Store.
func (s *FleetStore) FreeLost(ctx context.Context) error {
	const query = `SELECT name FROM nodes AS n WHERE lost AND (
		EXISTS (SELECT FROM sandboxes WHERE node = n.name AND state IN ('running', 'paused'))
		OR EXISTS (SELECT FROM anchors WHERE node = n.name AND name != 'volumes'))`
	lost, err := selectValues[string](ctx, s.readers, query, nil)
	if err != nil {
		return err
	}
	for _, node := range lost {
		if err := s.freeIfLost(ctx, node); err != nil {
			return err
		}
	}
	return s.dropUnusedLinkPins(ctx)
}

// freeIfLost takes the sandboxes, builds and pins away from a node, if that node is lost.
func (s *FleetStore) freeIfLost(ctx context.Context, node string) error {
	defer s.newEvents.raise()
	lost, err := selectValue[bool](ctx, s.readers, `SELECT lost FROM nodes WHERE name = @node`, params{"node": node})
	if err != nil || !lost {
		return err
	}
	if err := s.stopSandboxesOf(ctx, node); err != nil {
		return err
	}

	const lockNode = `SELECT FROM nodes WHERE name = @node FOR SHARE`
	const failUnsharedSteps = `UPDATE steps SET snapshot = '', bytes = 0, failure = @failure
		WHERE sandbox_id IN (SELECT id FROM sandboxes WHERE node = @node AND state = 'paused') AND ` + nodeIsLost + `
		AND snapshot != '' AND NOT EXISTS (SELECT FROM bundles WHERE name = 'snapshots/' || snapshot)`
	const releasePaused = `UPDATE sandboxes SET node = '' WHERE node = @node AND state = 'paused' AND ` + nodeIsLost
	statements := failBuilds(node, time.Now(), "The build failed: its node was lost\n")
	values := params{"node": node, "failure": sandbox.StepNodeLost}
	for _, query := range []string{lockNode, failUnsharedSteps, releasePaused, dropPins + ` AND ` + nodeIsLost} {
		statements = append(statements, newStatement(query, values))
	}
	return s.bulk.transact(ctx, statements...)
}

// stopSandboxesOf records each running sandbox of a lost node as paused, or as ended if it has nothing to fall back on.
func (s *FleetStore) stopSandboxesOf(ctx context.Context, node string) error {
	running, err := s.sandboxes.Sandboxes(ctx, sandbox.Query{State: sandbox.Running, Node: node})
	if err != nil {
		return err
	}
	// The node's own last write may land first, and then that write stands.
	query := updateSandbox + ` WHERE id = @id AND node = @node AND state = 'running'
		AND machine_id = @old_machine_id AND snapshot = @old_snapshot AND ` + nodeIsLost
	for _, record := range running {
		unchanged := params{"node": node, "old_machine_id": record.MachineID, "old_snapshot": record.Snapshot}
		if err := record.LoseNode(); err != nil {
			return err
		}
		if err := s.durable.exec(ctx, query, updateParams(&record).with(unchanged)); err != nil {
			return err
		}
	}
	return nil
}

var errNotLost = errdefs.New(errdefs.Conflict, "the node's lease holds; drain it, stop its server, and wait until it is lost")

// RemoveNode implements fleet.Store.
func (s *FleetStore) RemoveNode(ctx context.Context, node string, force bool) error {
	lost, err := selectValues[bool](ctx, s.readers, `SELECT lost FROM nodes WHERE name = @node`, params{"node": node})
	if err != nil {
		return err
	}
	if len(lost) == 0 {
		return errdefs.New(errdefs.NotFound, "there is no node %.70q", node)
	}
	if !lost[0] {
		return errNotLost
	}
	projectsByNode, err := s.VolumeHomes(ctx)
	if err != nil {
		return err
	}
	if projects := projectsByNode[node]; len(projects) > 0 && !force {
		return errdefs.New(errdefs.Conflict, "the node has the only copy of the volumes of %s; start it and drain it, or force this to give them up",
			strings.Join(projects, ", "))
	}
	if err := s.freeIfLost(ctx, node); err != nil {
		return err
	}
	const remove = `WITH gone AS (DELETE FROM nodes WHERE name = @node AND lost RETURNING name),
		pins AS (DELETE FROM anchors WHERE node IN (SELECT name FROM gone) RETURNING project, name),
		marks AS (DELETE FROM usage_marks WHERE node IN (SELECT name FROM gone)),
		given_up AS (DELETE FROM volumes WHERE project IN (SELECT project FROM pins WHERE name = 'volumes'))
		SELECT FROM gone`
	return s.durable.transact(ctx, statement{query: remove, params: params{"node": node}, ifUnchanged: errNotLost})
}
