package fleet

import (
	"context"
	"errors"
)

// follow reads what the other nodes have reported and changed, and acts on it.
func (n *Node) follow(ctx context.Context) error {
	members, err := n.view.recent(ctx)
	if err != nil {
		return err
	}
	for i := range members {
		if members[i].Lost && members[i].Name != n.Name() {
			n.transport.abortCalls(members[i].Name)
		}
	}
	n.shareRateLimits(members)
	// A failure of one of these steps must not hold up the others.
	_, leaderErr := n.ensurePin(ctx, "", Leader)
	lostErr := n.declareSilentLost(ctx, members)
	reloadErr := n.reloader.reload(ctx)
	return errors.Join(leaderErr, lostErr, reloadErr)
}

// shareRateLimits tells the quotas how much of each project's rate of requests the other nodes use.
func (n *Node) shareRateLimits(members []Member) {
	usedByOthers := make(map[string]float64)
	nodesUp := 1
	for i := range members {
		member := &members[i]
		if member.Name == n.Name() || !member.IsUp() {
			continue
		}
		nodesUp++
		for key, rate := range member.Load.Requests {
			usedByOthers[key] += rate
		}
	}
	n.parts.Quotas.ShareRates(usedByOthers, nodesUp)
}

// declareSilentLost declares the nodes lost that have been silent for a whole lease while the database was there to hear them.
func (n *Node) declareSilentLost(ctx context.Context, members []Member) error {
	reachableFor := n.lease.steadySince.age()
	for i := range members {
		member := &members[i]
		hasExpired := !member.Lost && member.Silent > member.Lease
		if !hasExpired || reachableFor <= member.Lease || n.lease.isOverdue() {
			continue
		}
		declared, err := n.store.DeclareLost(ctx, member.Name)
		if err != nil {
			return err
		}
		if declared {
			n.log.Warn("a node is lost", "node", member.Name, "silent", member.Silent)
			n.tasks.Go(func() { _ = n.store.FreeLost(n.ctx) }) // After a failure, the leader tries again.
		}
	}
	return nil
}

// finishAbandoned goes on with the work that a crash or a lost node has cut short.
func (n *Node) finishAbandoned(ctx context.Context) error {
	if !n.lease.isHeld() {
		return nil
	}
	migrationsErr := n.parts.Sandboxes.FinishMigrations(ctx)
	if !n.IsLeader() {
		return migrationsErr
	}
	lostErr := n.store.FreeLost(ctx)
	groupsErr := n.parts.Sandboxes.FinishGroups(ctx)
	return errors.Join(migrationsErr, lostErr, groupsErr)
}
