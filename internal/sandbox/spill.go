package sandbox

import (
	"cmp"
	"context"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// spill has nodes with room start the children from some index on: all of them, or none.
func (m *Manager) spill(ctx context.Context, b Branch, saved Snapshot) (children []Record, err error) {
	if b.Lent, err = m.lend(b.Parent, saved, false, snapshot.Version); err != nil {
		return nil, err
	}
	need := b.Parent.need()
	need.Memory = b.Lent
	need.States = States{Snapshots: append(b.Parent.forkPoints(), b.Lent)} // The children have none of its steps.
	err = m.place(ctx, need, func(node string) error {
		// Not cancelled: children that were started must be known, to be deleted.
		_, answer, err := m.ask(context.WithoutCancel(ctx), node, Errand{Project: b.Parent.Project, Sprout: new(b)})
		if err != nil {
			return err
		} else if children, b.First = append(children, answer.Records...), b.First+len(answer.Records); b.First < b.Request.Count {
			return &Declined{errdefs.New(errdefs.Unavailable, "node %s has room for only %d of the children", node, len(answer.Records))}
		}
		return nil
	})
	if err != nil {
		m.deleteAll(children)
		return nil, err
	}
	return children, nil
}

// sproutSpilled starts as many as it has room for.
func (m *Manager) sproutSpilled(ctx context.Context, b Branch) (children []Record, err error) {
	if err := cmp.Or(m.Ready(), m.config.Runtime.Offer(ctx, b.Parent.Isolation)); err != nil {
		return nil, &Declined{errdefs.From(err)}
	}
	count, err := m.admitSome(b.Parent.Project, b.Parent.Resources, b.Request.Count-b.First)
	defer func() {
		for range count - len(children) {
			m.vacate(b.Parent.Project, b.Parent.Resources)
		}
	}()
	if count == 0 || (err != nil && !isDeclined(err)) {
		return nil, err
	}
	saved, err := m.borrow(b.Lent, false)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	return m.sprout(ctx, b, saved, count)
}

// admitSome admits until one is refused, and does not wait.
func (m *Manager) admitSome(project string, shape Resources, most int) (count int, err error) {
	for ; count < most; count++ {
		if err = m.admitNow(project, shape); err != nil {
			break
		}
	}
	return count, err
}

// deleteAll leaves any that it cannot reach to their times to live.
func (m *Manager) deleteAll(records []Record) {
	for _, record := range records {
		if err := m.Delete(context.Background(), record.Project, record.ID); err != nil && !errdefs.Is(err, errdefs.NotFound) {
			m.config.Log.Warn("a sandbox of a failed request could not be deleted", "id", record.ID, "error", err)
		}
	}
}
