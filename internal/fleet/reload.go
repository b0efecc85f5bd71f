package fleet

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

// reload reads the topics anew that have changed.
func (n *Node) reload(ctx context.Context) error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	now, err := n.Revisions(ctx)
	for topic, revision := range now {
		if read := n.parts.Reload[topic]; read == nil || revision == n.revisions[topic] {
			continue
		} else if failure := read(ctx); failure != nil {
			err = errors.Join(err, failure)
		} else {
			n.revisions[topic] = revision
		}
	}
	return err
}

// spread has a change in force on all nodes that answer. The others find it with their next look.
func (n *Node) spread(ctx context.Context) {
	select {
	case <-n.started:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	members, _ := n.view.refresh(ctx, n.Store) // Those that were known will do.
	var telling errgroup.Group
	telling.SetLimit(64)
	telling.Go(func() error { return n.reload(ctx) })
	for _, m := range members {
		if m.Name != n.Name() && !m.Lost && !m.Load.Stopped {
			telling.Go(func() error { return n.post(ctx, m.Name, reloadPath, nil, nil) })
		}
	}
	_ = telling.Wait()
}
