package fleet

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/fence"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

var errCutOff = errdefs.New(errdefs.Unavailable, "this node cannot reach the fleet's database; nothing is lost")

func renewalInterval(lease time.Duration) time.Duration { return min(lease/10, 2*time.Second) }

// lease is this node's right to run its sandboxes. One goroutine renews it, and any may read it.
type lease struct {
	duration time.Duration
	fence    Fence

	// until is when the sandboxes freeze.
	until     atomicMoment
	renewedAt atomicMoment
	// steadySince is when the present run of renewals without a gap began.
	steadySince atomicMoment
	// recoveredAt is when the last gap ended. It is zero if there has been no gap.
	recoveredAt atomicMoment
	// reported is the profile that the database has. Only the renewing goroutine uses it.
	reported Profile
}

type atomicMoment struct{ value atomic.Int64 }

func (a *atomicMoment) load() fence.Moment   { return fence.Moment(a.value.Load()) }
func (a *atomicMoment) store(m fence.Moment) { a.value.Store(int64(m)) }
func (a *atomicMoment) age() time.Duration   { return time.Duration(fence.Now() - a.load()) }

// usable is the part of the lease in which sandboxes run. The rest is a margin for the clocks, and for freezing.
func (l *lease) usable() time.Duration { return l.duration * 4 / 5 }

// expiry returns when the sandboxes must freeze, after a renewal that was sent at some moment.
func (l *lease) expiry(sent fence.Moment) fence.Moment { return sent.Add(l.usable()) }

// isHeld reports whether this node may act for its sandboxes.
func (l *lease) isHeld() bool { return fence.Now() < l.until.load() }

// isOverdue reports whether renewals have been failing, which means that the node is cut off from the database.
func (l *lease) isOverdue() bool {
	tolerance := max(3*renewalInterval(l.duration), 2*time.Second)
	return l.renewedAt.age() > min(tolerance, l.usable())
}

// isUnsteady reports whether the lease is overdue, or has been within its own duration.
func (l *lease) isUnsteady() bool {
	hasJustRecovered := l.recoveredAt.load() != 0 && l.recoveredAt.age() < l.duration
	return l.isOverdue() || hasJustRecovered
}

// endGap notes a renewal after a time with none, and reports whether that is a recovery and not the first renewal.
func (l *lease) endGap() (isRecovery bool) {
	now := fence.Now()
	isRecovery = l.steadySince.load() != 0
	l.steadySince.store(now)
	if isRecovery {
		l.recoveredAt.store(now)
	}
	return isRecovery
}

// extend lets the sandboxes run on, after the database has accepted a renewal that was sent at some moment.
func (l *lease) extend(sent fence.Moment) error {
	until := l.expiry(sent)
	if err := l.fence.Extend(until); err != nil {
		return err
	}
	l.until.store(until)
	l.renewedAt.store(fence.Now())
	return nil
}

// LeaseInDoubt reports whether the lease has lately failed to be renewed. The sandboxes may then have been frozen.
func (n *Node) LeaseInDoubt() bool { return n.lease.isUnsteady() }

// renew renews the lease, and reports this node's load and any change of its profile.
func (n *Node) renew(ctx context.Context) error {
	profile := n.changedProfile()
	ctx, cancel := context.WithTimeout(ctx, n.config.Lease/3) // A connection that hangs is given up in time for another.
	defer cancel()
	sent := fence.Now()
	load := Load{Capacity: n.parts.Sandboxes.Capacity(), Requests: n.parts.Quotas.Rates(), Leaving: n.leaving.Load()}
	lost, err := n.store.RenewLease(ctx, load, profile)
	if err != nil {
		return err
	}
	if lost {
		return n.rejoin(ctx)
	}
	if profile != nil {
		n.lease.reported = *profile
	}
	if n.lease.isOverdue() {
		if isRecovery := n.lease.endGap(); isRecovery {
			n.log.Info("the lease is renewed again")
		}
		// A key may have been revoked meanwhile, so the node catches up before it serves again.
		if err := n.reloader.reload(ctx); err != nil {
			return err
		}
	}
	return n.lease.extend(sent)
}

// changedProfile returns nil if the database has this node's profile already.
func (n *Node) changedProfile() *Profile {
	profile := n.parts.Profile()
	profile.CPUFeatures = snapshot.WithFormatMarks(profile.CPUFeatures, profile.Reads())
	profile.Price = n.config.Price
	if reflect.DeepEqual(profile, n.lease.reported) {
		return nil
	}
	return &profile
}

// rejoin is for a node that has been declared lost. It first ends all its sandboxes, which other nodes may run by now.
func (n *Node) rejoin(ctx context.Context) error {
	n.log.Error("this node has been declared lost, so its sandboxes are ended")
	n.lease.until.store(0)
	for {
		n.config.Fence.KillAll()
		if len(n.parts.Sandboxes.Running()) == 0 {
			break
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	n.lease.reported = Profile{}
	return n.join(ctx)
}

// reportStopped renews the lease a last time, and releases what other nodes can take over.
func (n *Node) reportStopped(ctx context.Context) error {
	sent := fence.Now()
	lost, err := n.store.RenewLease(ctx, Load{Capacity: n.parts.Sandboxes.Capacity(), Stopped: true}, nil)
	if err != nil || lost {
		return err
	}
	fenceErr := n.config.Fence.Extend(n.lease.expiry(sent))
	leaveErr := n.store.LeaveFleet(ctx)
	return errors.Join(fenceErr, leaveErr)
}
