package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"
)

// keptShapes is how many unused snapshots are kept, besides the pool's.
const keptShapes = 16

// templates holds a snapshot of the base image for each shape that has been asked for.
type templates struct {
	machines *machines
	image    string
	// booting has room for one, so that new shapes cannot crowd out ordinary creates.
	booting chan struct{}

	mu      sync.Mutex
	byShape map[Shape]*template
}

type template struct {
	shape    Shape
	snapshot Snapshot

	users    int
	lastUsed time.Time
}

// acquire returns a shape's template, which the caller must release.
func (ts *templates) acquire(ctx context.Context, shape Shape) (*template, error) {
	if t := ts.find(shape); t != nil {
		return t, nil
	}
	select {
	case ts.booting <- struct{}{}:
		defer func() { <-ts.booting }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t := ts.find(shape); t != nil {
		return t, nil
	}
	snapshot, err := ts.machines.snapshotTemplate(ctx, ts.image, shape)
	if err != nil {
		return nil, err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byShape[shape] = &template{shape: shape, snapshot: snapshot, users: 1}
	return ts.byShape[shape], nil
}

func (ts *templates) find(shape Shape) *template {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byShape[shape]
	if t != nil {
		t.users++
	}
	return t
}

func (ts *templates) release(t *template) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.users--
	t.lastUsed = time.Now()
	ts.trimLocked(keptShapes)
}

func (ts *templates) trimLocked(keep int) {
	var unused []*template
	for _, t := range ts.byShape {
		if t.users == 0 {
			unused = append(unused, t)
		}
	}
	slices.SortFunc(unused, func(a, b *template) int { return b.lastUsed.Compare(a.lastUsed) })
	for _, t := range unused[min(keep, len(unused)):] {
		delete(ts.byShape, t.shape)
		_ = t.snapshot.Close() // It was only read.
	}
}

func (ts *templates) close() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.trimLocked(0)
}
