package kernel

import (
	"context"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/rand"
	"gvisor.dev/gvisor/pkg/state"
)

// counters are the sandbox's totals in /proc/stat.
type counters struct {
	contextSwitches atomicbitops.Uint64
	forks           atomicbitops.Uint64
}

// countSleep counts a voluntary context switch. The sentry does not see the host preempt a task.
func (t *Task) countSleep() {
	t.yieldCount.Add(1)
	t.tg.yieldCount.Add(1)
	t.k.counters.contextSwitches.Add(1)
}

// ContextSwitches returns how often any task has gone to sleep.
func (k *Kernel) ContextSwitches() uint64 { return k.counters.contextSwitches.Load() }

// Forks returns how many processes and threads have been started.
func (k *Kernel) Forks() uint64 { return k.counters.forks.Load() }

// RenewBootID gives a copy of a sandbox an id of its own.
func (k *Kernel) RenewBootID() {
	k.bootIDMu.Lock()
	defer k.bootIDMu.Unlock()
	k.bootID = rand.UUID()
}

// NamespacesDownFrom returns t's PID namespace and those above it, beginning with top. It returns none if t is not below top.
func (t *Task) NamespacesDownFrom(top *PIDNamespace) (namespaces []*PIDNamespace) {
	for ns := t.tg.pidns; ns != nil; ns = ns.parent {
		namespaces = append([]*PIDNamespace{ns}, namespaces...)
		if ns == top {
			return namespaces
		}
	}
	return nil
}

func init() { state.RegisterStruct((*counters)(nil)) }

func (*counters) StateTypeName() string { return "pkg/sentry/kernel.counters" }
func (*counters) StateFields() []string { return []string{"contextSwitches", "forks"} }

func (c *counters) StateSave(sink state.Sink) {
	sink.Save(0, &c.contextSwitches)
	sink.Save(1, &c.forks)
}

func (c *counters) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &c.contextSwitches)
	source.Load(1, &c.forks)
}
