package sandbox

import (
	"cmp"
	"context"
	"sync"
	"time"

	"ramet/internal/guest/client"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// Ref names a state of files. Its zero value is the template of the one that it is compared with.
type Ref struct {
	// Step, if set, is one of Sandbox's.
	Sandbox  string
	Step     *int
	Snapshot string
}

func (r Ref) isTemplate() bool { return r == Ref{} }

// comparison holds the trees of one request.
type comparison struct {
	*Manager
	ctx     context.Context
	project string

	mu     sync.Mutex
	opened []Snapshot
}

// compare runs use in one of a few turns, since a tree can take much memory.
func (m *Manager) compare(ctx context.Context, project string, use func(*comparison) error) error {
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return err
	}
	defer done()
	free, err := m.compareSlots.take(ctx, project)
	if err != nil {
		return err
	}
	defer free()
	ctx, cancel := context.WithTimeoutCause(ctx, compareTimeout, errdefs.New(errdefs.TooLarge, "the files could not be compared and copied in %v", compareTimeout))
	defer cancel()
	c := &comparison{Manager: m, ctx: ctx, project: project}
	defer func() {
		for _, saved := range c.opened {
			_ = saved.Close() // It was only read.
		}
	}()
	if err := use(c); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

const compareTimeout = 5 * time.Minute

// state is what a Ref has led to.
type state struct {
	saved Snapshot
	// These are set if it is a sandbox's.
	of Record
	at time.Time
}

func (c *comparison) find(field string, ref Ref) (s state, err error) {
	switch {
	case (ref.Sandbox == "") == (ref.Snapshot == "") || (ref.Step != nil && ref.Sandbox == ""):
		err = errdefs.Field(field, "must name a sandbox, a sandbox and one of its steps, or a snapshot")
	case ref.Step != nil:
		var step Step
		s.of, step, s.saved, err = c.loadStep(c.ctx, c.project, ref.Sandbox, *ref.Step, true)
		s.at = step.CreatedAt
	case ref.Sandbox != "":
		s.of, s.saved, err = c.capture(c.ctx, c.project, ref.Sandbox, true)
		s.at = now()
	default:
		var named SnapshotRecord
		if named, err = c.Snapshot(c.ctx, c.project, ref.Snapshot); err == nil {
			s.saved, err = c.load(named.ID, true)
		}
	}
	return s, err
}

func (c *comparison) open(field string, ref Ref) (*fsdiff.Tree, error) {
	found, err := c.find(field, ref)
	if err != nil {
		return nil, err
	}
	return c.treeOf(found.saved)
}

func (c *comparison) openBoth(from, to Ref) (before, after *fsdiff.Tree, err error) {
	var fromErr error
	var opening sync.WaitGroup
	if !from.isTemplate() {
		opening.Go(func() { before, fromErr = c.open("from", from) })
	}
	after, err = c.open("to", to)
	if opening.Wait(); err == nil && from.isTemplate() {
		before, err = after.Image()
	}
	return before, after, cmp.Or(fromErr, err)
}

func (c *comparison) treeOf(saved Snapshot) (*fsdiff.Tree, error) {
	c.mu.Lock()
	c.opened = append(c.opened, saved)
	c.mu.Unlock()
	return c.config.Snapshots.Tree(c.ctx, saved)
}

// Diff gives use the changes between two states. It can read them only until it returns.
func (m *Manager) Diff(ctx context.Context, project string, from, to Ref, filter fsdiff.Filter, use func(context.Context, []fsdiff.Change) error) error {
	if err := filter.Check(); err != nil {
		return err
	}
	return m.compare(ctx, project, func(c *comparison) error {
		before, after, err := c.openBoth(from, to)
		if err != nil {
			return err
		}
		changes, err := fsdiff.Diff(c.ctx, before, after, filter)
		if err != nil {
			return err
		}
		return use(c.ctx, changes)
	})
}

// apply makes a plan's changes in a sandbox: all of them, or none.
func (g *Guest) apply(ctx context.Context, changes []fsdiff.Change) error {
	if len(changes) == 0 {
		return nil
	}
	return g.Explain(g.Apply(ctx, func(editor client.Editor) error {
		for _, change := range changes {
			err := editor.Add(change.Edit())
			if err == nil && change.New != nil {
				err = change.New.CopyTo(editor)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
}
