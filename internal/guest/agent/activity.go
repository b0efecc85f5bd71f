package agent

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// activity is when the guest last changed in a way that no running program shows.
type activity struct{ unixNano atomic.Int64 }

func (a *activity) note() { a.unixNano.Store(time.Now().UnixNano()) }

// changingMethods change the guest without a command. A visitor may reach a thread of an interpreter.
var changingMethods = []wire.Tag{
	guest.MethodWrite, guest.MethodMakeDir, guest.MethodMove, guest.MethodRemove, guest.MethodUnpack, guest.MethodApply, guest.MethodDial,
}

func (a *agent) sendActive(since *time.Time, stream *wire.Stream) error {
	active := a.activity.unixNano.Load() > since.UnixNano() ||
		a.groups.lingeredSince(*since) ||
		slices.ContainsFunc(a.processes.all(commandsAndCells), (*process).isRunning) ||
		slices.ContainsFunc(a.interpreters.list(), (*interpreter).hasChildren)
	return stream.SendJSON(guest.TagValue, active)
}

func (p *process) isRunning() bool { return p.exit.Load() == nil }

func (in *interpreter) hasChildren() bool {
	d := in.driver.Load()
	return d != nil && len(bytes.Fields(readSmall(string(d.group)+"/cgroup.procs"))) > 1
}

// lingeredSince reports whether a process has outlived its command at any time since a moment.
func (c *cgroups) lingeredSince(moment time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.lingering) > 0 || c.emptiedAt.After(moment)
}
