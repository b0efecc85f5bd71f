package kernel

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
)

// ForegroundOf returns the id of a terminal's foreground process group in tg's PID namespace, or zero.
// The holder of a master may ask about a terminal that is not its controlling one.
func (tg *ThreadGroup) ForegroundOf(tty *TTY, requireCtty bool) (ProcessGroupID, error) {
	tty.mu.Lock()
	defer tty.mu.Unlock()
	tg.pidns.owner.mu.RLock()
	defer tg.pidns.owner.mu.RUnlock()
	tg.signalHandlers.mu.Lock()
	defer tg.signalHandlers.mu.Unlock()
	if requireCtty && tg.tty != tty {
		return 0, linuxerr.ENOTTY
	}
	if tty.tg == nil {
		return 0, nil
	}
	return tg.foregroundIDLocked(tty.tg.processGroup.session.foreground), nil
}

// foregroundIDLocked also knows the id of a group that has ended, which stays in the foreground until a shell takes over.
func (tg *ThreadGroup) foregroundIDLocked(group *ProcessGroup) ProcessGroupID {
	if group != nil && group.originator.pidns == tg.pidns {
		return group.id
	}
	return tg.pidns.pgids[group]
}

// HangUpSession is called when a terminal's master is closed. Only the session's leader is signalled.
// A shell passes the signal on to its jobs, and the foreground job gets it when the leader exits.
func (tty *TTY) HangUpSession(ctx context.Context) {
	leader := tty.detachSession(ctx, nil)
	if leader == nil {
		return
	}
	// The leader may have exited since, and then it needs no signal.
	_ = leader.SendSignal(SignalInfoPriv(linux.SIGHUP))
	_ = leader.SendSignal(SignalInfoPriv(linux.SIGCONT))
}

// releaseByLeader is TIOCNOTTY for a session's leader. It reports whether tg is that.
func (tty *TTY) releaseByLeader(ctx context.Context, tg *ThreadGroup) bool {
	if tty.detachSession(ctx, tg) == nil {
		return false
	}
	tg.signalLastForeground(linux.SIGHUP, linux.SIGCONT)
	return true
}

// endSession is called when tg exits. If tg leads a session that has had a terminal, the foreground job is hung up on.
func (tg *ThreadGroup) endSession(ctx context.Context) {
	tty := tg.GetTTY()
	if tty == nil {
		tg.signalLastForeground(linux.SIGHUP, linux.SIGCONT)
		return
	}
	defer tty.DecRef(ctx)
	tty.detachSession(ctx, tg)
	tg.signalLastForeground(linux.SIGHUP)
}

// signalLastForeground signals the group that was in the foreground when tg's session lost its terminal, and forgets that group.
// It does nothing unless tg leads the session.
func (tg *ThreadGroup) signalLastForeground(signals ...linux.Signal) {
	group := tg.takeForeground()
	if group == nil {
		return
	}
	for _, signal := range signals {
		_ = group.SendSignal(SignalInfoPriv(signal)) // As in Linux, nobody learns of a failure.
	}
}

func (tg *ThreadGroup) takeForeground() *ProcessGroup {
	tg.pidns.owner.mu.Lock()
	defer tg.pidns.owner.mu.Unlock()
	// A thread group that failed to start is in no process group.
	if tg.processGroup == nil || tg.processGroup.session.leader != tg {
		return nil
	}
	group := tg.processGroup.session.foreground
	tg.processGroup.session.foreground = nil
	return group
}

// detachSession takes the terminal away from all processes of its session, and returns the session's leader.
// It does nothing and returns nil if there is no session, or if onlyOf is not nil and does not lead it.
func (tty *TTY) detachSession(ctx context.Context, onlyOf *ThreadGroup) *ThreadGroup {
	references := 0
	defer func() {
		for range references {
			tty.DecRef(ctx)
		}
	}()
	tty.mu.Lock()
	defer tty.mu.Unlock()
	leader := tty.tg
	if leader == nil || onlyOf != nil && onlyOf != leader {
		return nil
	}
	tty.tg = nil

	tasks := leader.pidns.owner
	tasks.mu.RLock()
	defer tasks.mu.RUnlock()
	for member := range tasks.Root.tgids {
		member.signalHandlers.mu.Lock()
		if member.tty == tty {
			member.tty = nil
			references++
		}
		member.signalHandlers.mu.Unlock()
	}
	return leader
}

// ForgetDeadline lets a call whose timer starts again, as a terminal's does with each byte, wait beyond its first deadline after a save.
func (t *Task) ForgetDeadline() {
	t.call.deadline = ktime.Time{}
}
