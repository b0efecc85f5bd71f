package fleet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/fleet/fence"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Drained says what has become of a node's sandboxes, by their ids.
type Drained struct {
	// Moved has the node that each runs on now.
	Moved map[string]string
	// Stayed has the reason of each that still runs here, and of each project's volumes.
	Stayed map[string]string
}

const drainedReason = "its node is being drained"

// Drain takes no more sandboxes, and moves those that this node has, with their memory and their volumes.
func (n *Node) Drain(ctx context.Context) (Drained, error) {
	if err := n.SetDrained(ctx, true); err != nil {
		return Drained{}, err
	}
	return n.empty(ctx)
}

// Leave is Drain for a server that is about to stop. Its next start takes sandboxes again.
func (n *Node) Leave(ctx context.Context) (Drained, error) {
	n.leaving.Store(true)
	return n.empty(ctx)
}

func (n *Node) empty(ctx context.Context) (Drained, error) {
	n.drain.Lock()
	defer n.drain.Unlock()
	d := Drained{make(map[string]string), make(map[string]string)}
	if err := n.DropAnchors(ctx); err != nil {
		return d, err
	}
	n.awaitArrivals()
	homes, err := n.VolumeHomes(ctx)
	if err != nil {
		return d, err
	}
	for _, project := range homes[n.Name()] {
		moved, err := n.moveVolumes(ctx, project)
		if maps.Copy(d.Moved, moved); err != nil {
			d.Stayed[sandbox.VolumesKey(project)] = err.Error()
		}
	}
	// Creates that were under way may add some.
	for again := true; again && ctx.Err() == nil; {
		again = n.moveRunning(ctx, d)
	}
	for id, node := range d.Moved {
		if node == n.Name() {
			delete(d.Moved, id)
		}
	}
	return d, cmp.Or(context.Cause(ctx), n.parts.Sandboxes.ReleasePaused(ctx))
}

// moveRunning reports whether it has tried any.
func (n *Node) moveRunning(ctx context.Context, d Drained) (tried bool) {
	var mu sync.Mutex
	var moving errgroup.Group
	moving.SetLimit(4)
	for _, record := range slices.DeleteFunc(n.parts.Sandboxes.Running(), func(r sandbox.Record) bool { return d.Stayed[r.ID] != "" }) {
		tried = true
		moving.Go(func() error {
			if ctx.Err() != nil {
				return nil //nolint:nilerr // The caller reports it.
			}
			node, err := n.parts.Sandboxes.Move(ctx, record, drainedReason)
			if err == nil && node == n.Name() {
				err = errors.New("no other node has taken it")
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil && node != "" {
				d.Moved[record.ID] = node
			} else if err != nil && !errdefs.Is(err, errdefs.NotFound) && !errdefs.Is(err, errdefs.SandboxEnded) {
				d.Stayed[record.ID] = err.Error()
			}
			return nil
		})
	}
	_ = moving.Wait()
	return tried
}

// moveVolumes takes the sandboxes along that have them mounted.
func (n *Node) moveVolumes(ctx context.Context, project string) (moved map[string]string, err error) {
	_, _ = n.view.refresh(ctx, n.Store) // Another may have begun to drain. The old view will do too.
	// Any sandbox that mounts them, paused ones too, can run only where they are.
	to := n.nearest(ctx, sandbox.Need{States: sandbox.States{Format: n.Reads(n.Name())}})
	if to == n.Name() {
		return nil, errors.New("no other node has room for them, and reads the snapshots that this one writes")
	}
	mounts := func(r sandbox.Record) bool { return r.Project == project && len(r.Mounts) > 0 }
	return n.parts.Sandboxes.MoveTogether(ctx, sandbox.VolumesKey(project), mounts, drainedReason, func() error {
		packed, packer := io.Pipe()
		var packing sync.WaitGroup
		packing.Go(func() { packer.CloseWithError(n.volumes.Pack(project, packer)) })
		err := n.post(ctx, to, volumesPath+"?"+url.Values{"project": {project}}.Encode(), packed, nil)
		_ = packed.Close()
		if packing.Wait(); err != nil {
			return err
		} else if err := n.MoveAnchor(context.WithoutCancel(ctx), project, Volumes, to); err != nil {
			return err
		}
		return n.volumes.Drop(project)
	})
}

func (n *Node) receiveVolumes(project string, from io.Reader) error {
	n.arriving.RLock()
	defer n.arriving.RUnlock()
	if n.Draining() {
		return &sandbox.Declined{Why: errdefs.New(errdefs.Unavailable, "node %s is being drained too", n.Name())}
	}
	defer func() { n.arrivedAt.Store(int64(fence.Now())) }()
	return n.volumes.Receive(project, from)
}

// awaitArrivals gives a node that has just sent volumes the time to say that they are here.
func (n *Node) awaitArrivals() {
	const toMoveAnAnchor = 5 * time.Second
	n.arriving.Lock()
	defer n.arriving.Unlock()
	time.Sleep(time.Duration(fence.Moment(n.arrivedAt.Load()).Add(toMoveAnAnchor) - fence.Now()))
}

// SetDrained says whether this node takes sandboxes. It holds across restarts.
func (n *Node) SetDrained(ctx context.Context, drained bool) error {
	if err := n.SetDraining(ctx, drained); err != nil {
		return err
	}
	_, err := n.view.refresh(ctx, n.Store)
	n.draining.Store(drained)
	return err
}
