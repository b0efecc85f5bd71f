package fleet

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"sync"
	"time"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/fleet/fence"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// migrateAllVolumes migrates the volumes of each project that has them here, and adds the outcomes to the result.
func (d *drain) migrateAllVolumes(ctx context.Context) error {
	d.node.arrivals.wait()
	projects, err := d.node.store.VolumeHomes(ctx)
	if err != nil {
		return err
	}
	for _, project := range projects[d.node.Name()] {
		moved, err := d.migrateVolumes(ctx, project)
		maps.Copy(d.result.Moved, moved)
		if err != nil {
			d.result.Stayed[coordinator.VolumesKey(project)] = err.Error()
		}
	}
	return nil
}

// migrateVolumes takes the sandboxes along that have a project's volumes mounted, and returns the node that each then runs on.
func (d *drain) migrateVolumes(ctx context.Context, project string) (moved map[string]string, err error) {
	_, _ = d.node.view.refresh(ctx) // Another node may have begun to drain. The old view will do too.
	// A sandbox that mounts the volumes can run only where they are, so that node must read this node's pauses.
	to := d.node.nearest(ctx, coordinator.Requirements{States: coordinator.States{Format: d.node.Reads(d.node.Name())}})
	if to == d.node.Name() {
		return nil, errors.New("no other node has room for them, and reads the snapshots that this one writes")
	}
	hasMounts := func(r sandbox.Record) bool { return r.Project == project && len(r.Mounts) > 0 }
	return d.node.parts.Sandboxes.MigrateTogether(ctx, coordinator.VolumesKey(project), hasMounts, drainedReason, func() error {
		if err := d.sendVolumes(ctx, project, to); err != nil {
			return err
		}
		if err := d.node.store.MovePin(context.WithoutCancel(ctx), project, Volumes, to); err != nil {
			return err
		}
		return d.node.volumes.Drop(project)
	})
}

func (d *drain) sendVolumes(ctx context.Context, project, to string) error {
	reader, writer := io.Pipe()
	var packing sync.WaitGroup
	packing.Go(func() { writer.CloseWithError(d.node.volumes.Pack(project, writer)) })
	_, err := d.node.peers.call(ctx, to, volumesPath+"?"+url.Values{"project": {project}}.Encode(), reader)
	_ = reader.Close() // This ends the packing if the call has ended early.
	packing.Wait()
	return err
}

func (n *Node) receiveVolumes(project string, from io.Reader) error {
	n.arrivals.mu.RLock()
	defer n.arrivals.mu.RUnlock()
	if n.Draining() {
		return &sandbox.Declined{Why: errdefs.New(errdefs.Unavailable, "node %s is being drained too", n.Name())}
	}
	defer n.arrivals.note()
	return n.volumes.Receive(project, from)
}

// arrivals keeps a drain from overlooking volumes that another node is sending here.
type arrivals struct {
	// mu is read-locked while volumes are received.
	mu     sync.RWMutex
	lastAt atomicMoment
}

func (a *arrivals) note() { a.lastAt.store(fence.Now()) }

// wait returns once no volumes are being received, and the last sender has had the time to move its pin here.
func (a *arrivals) wait() {
	const timeToMovePin = 5 * time.Second
	a.mu.Lock()
	defer a.mu.Unlock()
	time.Sleep(timeToMovePin - a.lastAt.age())
}
