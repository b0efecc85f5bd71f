package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// reloader keeps what a node holds in memory, such as keys and quotas, up to date with the database. Each such thing is a topic.
type reloader struct {
	store   Store
	readers map[string]func(context.Context) error

	mu sync.Mutex
	// revisions has the revision of each topic that was last read.
	revisions map[string]int64
}

func (r *reloader) readRevisions(ctx context.Context) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revisions, err = r.store.Revisions(ctx)
	return err
}

// reload reads the topics that have changed. A topic that fails is read again by the next call.
func (r *reloader) reload(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	current, err := r.store.Revisions(ctx)
	if err != nil {
		return err
	}
	var failures error
	for topic, revision := range current {
		read := r.readers[topic]
		if read == nil || revision == r.revisions[topic] {
			continue
		}
		if err := read(ctx); err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		r.revisions[topic] = revision
	}
	return failures
}

// broadcastReload puts a change in force on all nodes that answer. The others find the change when they next follow the fleet.
func (n *Node) broadcastReload(ctx context.Context) {
	select {
	case <-n.started:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	members, _ := n.view.refresh(ctx) // The old view will do too.
	var calls errgroup.Group
	calls.SetLimit(64)
	calls.Go(func() error { return n.reloader.reload(ctx) })
	for _, member := range members {
		if member.Name == n.Name() || member.Lost || member.Load.Stopped {
			continue
		}
		calls.Go(func() error {
			_, err := n.peers.call(ctx, member.Name, reloadPath, nil)
			return err
		})
	}
	_ = calls.Wait()
}
