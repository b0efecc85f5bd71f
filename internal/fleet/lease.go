package fleet

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/fence"
)

// usable leaves a margin for the clocks, and for freezing.
func usable(lease time.Duration) time.Duration { return lease * 4 / 5 }

// lease has moments of the fence's clock.
type lease struct {
	// until is when the sandboxes freeze.
	until atomic.Int64
	// steadySince began the present run of renewals without a gap. The first is no recovery.
	steadySince, recoveredAt, renewedAt atomic.Int64
	// reported belongs to renew.
	reported Profile
}

// holds reports whether this node may act for its sandboxes.
func (n *Node) holds() bool { return int64(fence.Now()) < n.lease.until.Load() }

// isCutOff reports whether renewals are overdue.
func (n *Node) isCutOff() bool {
	return time.Duration(int64(fence.Now())-n.lease.renewedAt.Load()) > min(max(3*intervalOf(n.config.Lease), 2*time.Second), usable(n.config.Lease))
}

// Shaken implements sandbox.Fleet.
func (n *Node) Shaken() bool {
	recovered := n.lease.recoveredAt.Load()
	return n.isCutOff() || (recovered != 0 && time.Duration(int64(fence.Now())-recovered) < n.config.Lease)
}

func (n *Node) renew(ctx context.Context) error {
	profile := new(n.parts.Profile())
	profile.CPUFeatures = WithFormatMarks(profile.CPUFeatures, profile.Reads())
	if profile.Price = n.config.Price; reflect.DeepEqual(*profile, n.lease.reported) {
		profile = nil
	}
	ctx, cancel := context.WithTimeout(ctx, n.config.Lease/3) // A connection that hangs is given up in time for another.
	defer cancel()
	sent := fence.Now()
	lost, err := n.RenewLease(ctx, Load{Capacity: n.parts.Sandboxes.Capacity(), Requests: n.parts.Quotas.Rates(), Leaving: n.leaving.Load()}, profile)
	if err != nil {
		return err
	} else if lost {
		return n.rejoin(ctx)
	} else if profile != nil {
		n.lease.reported = *profile
	}
	if n.isCutOff() {
		if n.lease.steadySince.Swap(int64(fence.Now())) != 0 {
			n.lease.recoveredAt.Store(int64(fence.Now()))
			n.config.Log.Info("the lease is renewed again")
		}
		if err := n.reload(ctx); err != nil { // It may have missed a key's end.
			return err
		}
	}
	until := sent.Add(usable(n.config.Lease))
	if err := n.config.Fence.Extend(until); err != nil {
		return err
	}
	n.lease.until.Store(int64(until))
	n.lease.renewedAt.Store(int64(fence.Now()))
	return nil
}

// rejoin gives up all sandboxes, which others may run by now.
func (n *Node) rejoin(ctx context.Context) error {
	n.config.Log.Error("this node has been declared lost, so its sandboxes are ended")
	n.lease.until.Store(0)
	for n.config.Fence.KillAll(); len(n.parts.Sandboxes.Running()) > 0; n.config.Fence.KillAll() {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	n.lease.reported = Profile{}
	return n.join(ctx)
}

// judge declares the nodes lost that have been silent for a whole lease while the database was there to hear them.
func (n *Node) judge(ctx context.Context, members []Member) error {
	steady := time.Duration(int64(fence.Now()) - n.lease.steadySince.Load())
	for _, m := range members {
		if m.Lost || m.Silent <= m.Lease || steady <= m.Lease || n.isCutOff() {
			continue
		} else if declared, err := n.DeclareLost(ctx, m.Name); err != nil {
			return err
		} else if declared {
			n.config.Log.Warn("a node is lost", "node", m.Name, "silent", m.Silent)
			n.tasks.Go(func() { _ = n.FreeLost(n.ctx) }) // The leader tries again.
		}
	}
	return nil
}

// look reads what the others have reported and changed.
func (n *Node) look(ctx context.Context) error {
	members, err := n.view.all(), error(nil)
	if len(members) == 0 || time.Since(members[0].SeenAt) >= ViewAge(len(members)) {
		members, err = n.view.refresh(ctx, n.Store)
	}
	if err != nil {
		return err
	}
	others, up := make(map[string]float64), 1
	for _, m := range members {
		if m.Name == n.Name() {
			continue
		} else if m.Lost {
			n.link.hangUp(m.Name)
		} else if m.IsUp() {
			up++
			for key, rate := range m.Load.Requests {
				others[key] += rate
			}
		}
	}
	n.parts.Quotas.ShareRates(others, up)
	_, err = n.Anchored(ctx, "", Leader, true)
	return errors.Join(err, n.judge(ctx, members), n.reload(ctx))
}
