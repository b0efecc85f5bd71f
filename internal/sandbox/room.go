package sandbox

import (
	"context"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
)

func (s Resources) use() quota.Use {
	return quota.Use{Sandboxes: 1, CPUs: s.CPUs, MemoryMiB: s.MemoryMiB, GPUs: s.GPUs}
}

// admit takes room in the project's quota, at once or not at all, and then waits for room on the host.
func (m *Manager) admit(ctx context.Context, project string, shape Resources) error {
	if m.stopping.Load() {
		return errStopping
	} else if err := m.config.Quotas.Take(project, shape.use()); err != nil {
		return err
	}
	// The last measurement only gets more cautious as sandboxes are admitted on it.
	stale := time.AfterFunc(time.Millisecond, m.requestMeasurement)
	defer stale.Stop()
	err := m.admission.admit(ctx, project, shape)
	if err != nil {
		m.config.Quotas.Give(project, shape.use())
	}
	return err
}

// admitPaused needs the sandbox's lock. In a fleet it waits for room on any node, and gives the sandbox up if that is another.
func (m *Manager) admitPaused(ctx context.Context, paused Record) error {
	if m.config.Fleet == nil {
		return m.admit(ctx, paused.Project, paused.Resources)
	}
	here := func() error {
		if paused.Cause == Moved || paused.need().IsTied() { // A drain must not strand what it could not move.
			return m.tryAdmit(paused.Project, paused.Resources)
		}
		return m.admitNow(paused.Project, paused.Resources)
	}
	if err := here(); !isDeclined(err) || ctx.Value(offeredKey{}) != nil {
		return err
	}
	released := false
	err := m.place(ctx, paused.need(), func(node string) error {
		if released = node != m.node(); released {
			return m.releasePaused(paused)
		}
		return here()
	})
	if err == nil && released {
		return &Declined{errMoving}
	}
	return err
}

// admitNow is admit without the wait. Its error is a *Declined if the node has no room, or is draining.
func (m *Manager) admitNow(project string, shape Resources) error {
	if m.config.Fleet.Draining() {
		return &Declined{errdefs.New(errdefs.Unavailable, "node %s is draining", m.node())}
	}
	return m.tryAdmit(project, shape)
}

func (m *Manager) tryAdmit(project string, shape Resources) error {
	if m.stopping.Load() {
		return &Declined{errStopping}
	} else if err := m.config.Quotas.Take(project, shape.use()); err != nil {
		return err
	}
	why := m.admission.admitNow(shape)
	if why != "" && m.config.Host.MemoryLeft() >= startReserve { // As in admit, the last measurement may be too cautious.
		m.admission.setMemoryLeft(m.config.Host.MemoryLeft())
		why = m.admission.admitNow(shape)
	}
	if why != "" {
		m.config.Quotas.Give(project, shape.use())
		return &Declined{errdefs.New(errdefs.Unavailable, "on node %s, %s", m.node(), why)}
	}
	return nil
}

// vacate gives back what admit took.
func (m *Manager) vacate(project string, shape Resources) {
	m.config.Quotas.Give(project, shape.use())
	m.admission.release(shape)
}

// reserveResize takes room for either of two sizes, at once or not at all. settle keeps that of one.
func (m *Manager) reserveResize(project string, from, to Resources) (settle func(Resources), err error) {
	either := Resources{CPUs: max(from.CPUs, to.CPUs), MemoryMiB: max(from.MemoryMiB, to.MemoryMiB)}
	beyond := func(shape Resources) quota.Use {
		return quota.Use{CPUs: either.CPUs - shape.CPUs, MemoryMiB: either.MemoryMiB - shape.MemoryMiB}
	}
	if err := m.config.Quotas.Take(project, beyond(from)); err != nil {
		return nil, err
	} else if err := m.admission.resize(from, either); err != nil {
		m.config.Quotas.Give(project, beyond(from))
		return nil, err
	}
	return func(final Resources) {
		m.config.Quotas.Give(project, beyond(final))
		_ = m.admission.resize(either, final) // Less always fits.
	}, nil
}
