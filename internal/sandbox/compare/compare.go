// Package compare works on the files of sandboxes, steps and snapshots from the outside.
// It lists the differences between two states, merges one's changes into a sandbox, and grades work on a trusted snapshot.
package compare

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/session"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Cluster is what a merge needs of the other nodes, if there are any.
type Cluster interface {
	// PullFromOlderNode is as in branch.Cluster.
	PullFromOlderNode(ctx context.Context, project, id string) error
}

// Config is what a Service is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Lifecycle   *lifecycle.Manager
	Sessions    *session.Service
	Snapshots   *snapshots.Service
	Checkpoints *checkpoint.Store
	Cluster     Cluster
	Trees       sandbox.SnapshotStore
	IDs         sandbox.IDs
	Log         *slog.Logger
}

// Service owns only the locks that let one merge at a time into each sandbox.
type Service struct {
	Config
	mergeLocks flight.Locks
}

// New returns a service.
func New(config Config) *Service {
	return &Service{Config: config}
}

// Diff gives use the changes between two states. It can read them only until it returns.
func (s *Service) Diff(ctx context.Context, project string, from, to sandbox.Ref, filter fsdiff.Filter, use func(context.Context, []fsdiff.Change) error) error {
	if err := filter.Check(); err != nil {
		return err
	}
	return s.compare(ctx, project, func(ctx context.Context, c *comparison) error {
		before, after, err := c.openBoth(ctx, from, to)
		if err != nil {
			return err
		}
		changes, err := fsdiff.Diff(ctx, before, after, filter)
		if err != nil {
			return err
		}
		return use(ctx, changes)
	})
}

// comparison holds the snapshots that one request has opened.
type comparison struct {
	*Service
	project string

	mu     sync.Mutex
	opened []sandbox.Snapshot
}

// compare runs work in an inspection slot, and then closes what it has opened.
func (s *Service) compare(ctx context.Context, project string, work func(context.Context, *comparison) error) error {
	return s.Checkpoints.Inspect(ctx, project, func(ctx context.Context) error {
		c := &comparison{Service: s, project: project}
		defer c.close()
		return work(ctx, c)
	})
}

func (c *comparison) close() {
	for _, saved := range c.opened {
		_ = saved.Close() // It was only read.
	}
}

// state is what a sandbox.Ref has led to.
type state struct {
	saved sandbox.Snapshot
	// These two are set if the state is a sandbox's.
	of sandbox.Record
	at time.Time
}

// find must be followed by treeOf, which sees to it that the snapshot is closed.
func (c *comparison) find(ctx context.Context, field string, ref sandbox.Ref) (state, error) {
	if (ref.Sandbox == "") == (ref.Snapshot == "") || (ref.Step != nil && ref.Sandbox == "") {
		return state{}, errdefs.Field(field, "must name a sandbox, a sandbox and one of its steps, or a snapshot")
	}
	if ref.Step != nil {
		captured, err := c.Snapshots.LoadStep(ctx, c.project, ref.Sandbox, *ref.Step, sandbox.FilesOnly)
		return state{saved: captured.Saved, of: captured.Record, at: captured.Step.CreatedAt}, err
	}
	if ref.Sandbox != "" {
		captured, err := c.Snapshots.Capture(ctx, c.project, ref.Sandbox, sandbox.FilesOnly)
		return state{saved: captured.Saved, of: captured.Record, at: sandbox.Now()}, err
	}
	named, err := c.Snapshots.Get(ctx, c.project, ref.Snapshot)
	if err != nil {
		return state{}, err
	}
	saved, err := c.Checkpoints.Load(named.ID, sandbox.FilesOnly)
	return state{saved: saved}, err
}

// treeOf takes over a snapshot.
func (c *comparison) treeOf(ctx context.Context, saved sandbox.Snapshot) (*fsdiff.Tree, error) {
	c.mu.Lock()
	c.opened = append(c.opened, saved)
	c.mu.Unlock()
	return c.Trees.Tree(ctx, saved)
}

func (c *comparison) open(ctx context.Context, field string, ref sandbox.Ref) (*fsdiff.Tree, error) {
	found, err := c.find(ctx, field, ref)
	if err != nil {
		return nil, err
	}
	return c.treeOf(ctx, found.saved)
}

func (c *comparison) openBoth(ctx context.Context, from, to sandbox.Ref) (before, after *fsdiff.Tree, err error) {
	if from.IsTemplate() {
		after, err = c.open(ctx, "to", to)
		if err != nil {
			return nil, nil, err
		}
		before, err = after.Image()
		return before, after, err
	}
	var fromErr error
	var opening sync.WaitGroup
	opening.Go(func() { before, fromErr = c.open(ctx, "from", from) })
	after, err = c.open(ctx, "to", to)
	opening.Wait()
	if fromErr != nil {
		return nil, nil, fromErr
	}
	return before, after, err
}

// apply makes changes in a sandbox: all of them, or none.
func apply(ctx context.Context, target *session.Session, changes []fsdiff.Change) error {
	if len(changes) == 0 {
		return nil
	}
	err := target.Apply(ctx, func(editor client.Editor) error {
		for _, change := range changes {
			if err := editor.Add(change.Edit()); err != nil {
				return err
			}
			if change.New == nil {
				continue
			}
			if err := change.New.CopyTo(editor); err != nil {
				return err
			}
		}
		return nil
	})
	return target.Explain(err)
}
