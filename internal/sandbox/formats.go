package sandbox

import (
	"context"
	"slices"

	"ramet/internal/sys/errdefs"
)

// During an upgrade, some of a fleet's nodes cannot read the snapshots that others write.

// States are the saved states that a node must be able to read, whether it takes their memory or only their files.
type States struct {
	Snapshots []string
	// StepsOf names a sandbox whose steps count too.
	StepsOf string
	// Format is that of a state which is yet to be saved.
	Format int
}

// states returns all that goes with a sandbox. If it runs, that is on a node which reads up to a format, and so may write that.
func (r *Record) states(newest int) States {
	states := States{Snapshots: r.forkPoints()}
	if r.Snapshot != "" {
		states.Snapshots = append(states.Snapshots, r.Snapshot)
	}
	if r.History.Steps > 0 {
		states.StepsOf = r.ID
	}
	if r.State == Running && r.Isolation != MicroVM { // A microVM's snapshots all have the first format.
		states.Format = newest
	}
	return states
}

func (r *Record) forkPoints() (snapshots []string) {
	for _, point := range r.Lineage {
		snapshots = append(snapshots, point.Snapshot)
	}
	return snapshots
}

// isOlder reports whether a node cannot read all that this one can.
func (m *Manager) isOlder(node string) bool {
	return node != "" && node != m.node() && m.config.Fleet.Reads(node) < m.config.Fleet.Reads(m.node())
}

// checkBorrower refuses to lend a kept snapshot to a node that reads only up to an older format.
func (m *Manager) checkBorrower(name string, reads int) error {
	format, err := m.config.Fleet.Format(context.Background(), States{Snapshots: []string{name}})
	if err != nil || format <= reads {
		return err
	}
	return errdefs.New(errdefs.BadSnapshot, "the state has format %d, and the node that serves this request reads only up to %d; upgrade that, or send the request to node %s", format, reads, m.node())
}

// formatOf returns the newest format that some of a project's states may have.
func (m *Manager) formatOf(ctx context.Context, project string, refs ...Ref) (newest int, err error) {
	for _, ref := range refs {
		states, err := m.statesOf(ctx, project, ref)
		if err != nil {
			return 0, err
		}
		format, err := m.config.Fleet.Format(ctx, states)
		if err != nil {
			return 0, err
		}
		newest = max(newest, format)
	}
	return newest, nil
}

func (m *Manager) statesOf(ctx context.Context, project string, ref Ref) (States, error) {
	switch {
	case ref.Snapshot != "":
		named, err := m.Snapshot(ctx, project, ref.Snapshot)
		return States{Snapshots: []string{named.ID}}, err
	case ref.Sandbox != "":
		record, err := m.Get(ctx, project, ref.Sandbox)
		return record.states(m.config.Fleet.Reads(record.Node)), err
	}
	return States{}, nil
}

// ReaderFor returns the node that is to serve a request which takes other states into a sandbox. That is the one that Locate has
// found, unless that cannot read them and the sandbox can move to one that can. It changes nothing, since the request is yet to be checked.
func (m *Manager) ReaderFor(ctx context.Context, located, project, id string, takes func() []Ref) string {
	if !m.isOlder(located) {
		return located
	}
	// After any error the located node answers, and says what is wrong.
	format, err := m.formatOf(ctx, project, takes()...)
	if err != nil || format <= m.config.Fleet.Reads(located) {
		return located
	}
	record, err := m.Get(ctx, project, id)
	if err != nil || record.GPUs > 0 {
		return located
	}
	need := record.need()
	need.Format = format
	nodes, err := m.config.Fleet.Candidates(ctx, need)
	if err != nil || len(nodes) == 0 {
		return located
	}
	if slices.Contains(nodes, m.node()) {
		return m.node()
	}
	return nodes[0]
}

// takeFromOlder moves a sandbox here that is on an older node, for a request that ReaderFor has kept from that.
func (m *Manager) takeFromOlder(ctx context.Context, project, id string) error {
	if m.config.Fleet == nil {
		return nil
	}
	record, err := m.Get(ctx, project, id)
	if err != nil || !m.isOlder(record.Node) {
		return err
	}
	if _, err := m.bring(ctx, project, record.ID); err != nil {
		return err
	}
	_, err = m.arrive(ctx, project, record.ID)
	return err
}

// bringUnlessItReads leaves an ancestor paused and without an owner, if its node cannot read the fork that is to take it over.
func (m *Manager) bringUnlessItReads(ctx context.Context, ancestor, child Record) (brought bool, err error) {
	if ancestor.State == Ended || !m.isOlder(ancestor.Node) {
		return false, nil
	}
	format, err := m.formatOf(ctx, child.Project, Ref{Sandbox: child.ID})
	if err != nil || format <= m.config.Fleet.Reads(ancestor.Node) {
		return false, err
	}
	if ancestor.need().IsTied() {
		return false, errdefs.New(errdefs.Conflict, "the volumes or the link of sandbox %s keep it on node %s, which cannot read the fork's state; upgrade that node", ancestor.ID, ancestor.Node)
	}
	_, err = m.bring(ctx, ancestor.Project, ancestor.ID)
	return err == nil, err
}
