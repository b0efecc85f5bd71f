package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Fleet is the other nodes. A manager on one machine has none.
//
// Each record names the one node that may change it. That gives it up only while it is paused and
// all its snapshots are shared, and otherwise loses it only with its lease.
type Fleet interface {
	// Name is this node's.
	Name() string
	// Shaken reports whether the lease has lately failed to be renewed. No caller can then
	// extend a time, and the sandboxes may be frozen, so their clocks do not count.
	Shaken() bool
	// Draining reports whether it takes no more sandboxes.
	Draining() bool
	// Candidates returns the nodes that seem to have room, the best first. It returns a fault.Invalid error if none ever will.
	Candidates(ctx context.Context, need Need) ([]string, error)
	// Home returns the node that a need's volumes or link tie it to, if any. It returns a fault.Invalid error if that cannot read the need's states.
	Home(ctx context.Context, need Need) (string, error)
	// Reads returns the newest format of snapshots that a node reads.
	Reads(node string) int
	// Format returns the newest that any of some states has. It passes over those that are neither here nor shared.
	Format(ctx context.Context, of States) (int, error)
	// Send has another node run an errand. After a *Declined error, nothing was done.
	Send(ctx context.Context, node string, errand Errand) (Answer, error)
	// Share returns once any node can load some kept snapshots. It passes over those that are not here.
	Share(ctx context.Context, project string, snapshots ...string) error

	// ClaimSandbox makes this node the owner of a paused sandbox that has none. It returns the record, whoever has it.
	ClaimSandbox(ctx context.Context, id string) (Record, error)
	ReleaseSandbox(ctx context.Context, id string) error
	// SandboxesInTransit returns those that a move has left paused before a time, with this node or with none.
	SandboxesInTransit(ctx context.Context, before time.Time) ([]Record, error)
}

// Need is what a sandbox asks of a node.
type Need struct {
	Project string
	Resources
	// Holds is a built-in template, an image or a snapshot that the node had better have.
	Holds string
	// Memory names a snapshot whose programs must find their CPU features.
	Memory string
	States
	Volumes bool
	Link    string
}

// IsTied reports whether it has to run with others.
func (n Need) IsTied() bool { return n.Volumes || n.Link != "" }

func (r *Record) need() Need {
	need := Need{Project: r.Project, Resources: r.Resources, Holds: cmp.Or(r.Snapshot, r.Template), Link: r.Network.Link}
	need.Volumes = slices.ContainsFunc(r.Mounts, func(mount Mount) bool { return !mount.IsHostFolder() })
	need.States = r.states(snapshot.Version)
	if r.State == Paused {
		need.Memory = r.Snapshot
	}
	return need
}

// Declined says that a node has done nothing, and that another may be asked.
type Declined struct{ Why *errdefs.Error }

func (d *Declined) Error() string { return d.Why.Message }
func (d *Declined) Unwrap() error { return d.Why }

func isDeclined(err error) bool {
	_, is := errors.AsType[*Declined](err)
	return is
}

// elsewhere says that another node owns a sandbox.
type elsewhere struct{ node string }

func (e elsewhere) Error() string { return e.Unwrap().Error() }
func (elsewhere) Unwrap() error   { return errMoving }

// errMoving has the class that tells a client to go on where it was.
var errMoving = errdefs.New(errdefs.Stopping, "the sandbox is moving to another node, and runs on there")

func ownerIn(err error) (node string, isElsewhere bool) {
	e, is := errors.AsType[elsewhere](err)
	return e.node, is
}

// node is empty on one machine, as it is in each record there.
func (m *Manager) node() string {
	if m.config.Fleet == nil {
		return ""
	}
	return m.config.Fleet.Name()
}

func (m *Manager) isShaken() bool { return m.config.Fleet != nil && m.config.Fleet.Shaken() }

// own returns a record that this node may change. It needs the sandbox's lock.
func (m *Manager) own(ctx context.Context, record Record) (_ Record, err error) {
	if m.config.Fleet != nil && record.State == Paused && record.Node == "" {
		record, err = m.config.Fleet.ClaimSandbox(context.WithoutCancel(ctx), record.ID)
	}
	if err == nil && record.State != Ended && record.Node != m.node() {
		err = elsewhere{record.Node}
	}
	return record, err
}

// share also takes the sandbox's fork points, and with steps those.
func (m *Manager) share(of Record, steps bool, snapshots ...string) error {
	if m.config.Fleet == nil {
		return nil
	}
	ctx := context.Background()
	m.awaitStored(of)
	snapshots = append(snapshots, of.forkPoints()...)
	if steps && of.History.Steps > 0 {
		all, err := m.config.Store.Steps(ctx, of.ID, 0, MaxSteps)
		if err != nil {
			return err
		}
		for _, step := range all {
			snapshots = append(snapshots, step.Snapshot)
		}
	}
	return m.config.Fleet.Share(ctx, of.Project, slices.DeleteFunc(snapshots, func(name string) bool { return name == "" })...)
}

// lend shares a snapshot that no record will name. The fleet keeps it for a while. reads is the newest format that its borrower does.
func (m *Manager) lend(of Record, saved Snapshot, filesOnly bool, reads int) (name string, err error) {
	name = m.newSnapshotID()
	if err := m.keepAside(name, saved, filesOnly); err != nil {
		return "", explainFullDisk(err)
	}
	defer m.discard(name)
	if err := m.checkBorrower(name, reads); err != nil {
		return "", err
	}
	return name, m.share(of, false, name)
}

// borrow loads what another node has lent.
func (m *Manager) borrow(name string, filesOnly bool) (Snapshot, error) {
	defer m.discard(name)
	return m.config.Snapshots.Load(name, filesOnly)
}

// recordEndLater is for a machine that has gone while the store was away.
func (m *Manager) recordEndLater(ended Record) {
	m.tasks.Go(func() {
		for err := error(errStopping); errdefs.Is(err, errdefs.Stopping) || errdefs.Is(err, errdefs.Unavailable); {
			select {
			case <-time.After(time.Second):
			case <-m.ctx.Done():
				return
			}
			unlock := m.lockSandbox(ended)
			var stored Record
			if stored, err = m.config.Store.SandboxOfAnyProject(m.ctx, ended.ID); err == nil && stored.State == Running && stored.MachineID == ended.MachineID {
				err = m.write(stored, ended)
			}
			unlock()
		}
	})
}

// LoseNode changes the record of a sandbox whose node is lost.
func (r *Record) LoseNode() { r.end(Lost, "its node, "+r.Node+", was lost") }
