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

	mu      sync.Mutex
	byShape map[Shape]*template
}

type template struct {
	shape Shape
	// made is closed once snapshot or err is set.
	made     chan struct{}
	snapshot Snapshot
	err      error

	users    int
	lastUsed time.Time
}

// acquire returns a shape's template, which the caller must release. The first
// caller makes it, under its own context, and the rest wait.
func (ts *templates) acquire(ctx context.Context, shape Shape) (*template, error) {
	ts.mu.Lock()
	t, found := ts.byShape[shape]
	if !found {
		t = &template{shape: shape, made: make(chan struct{})}
		ts.byShape[shape] = t
	}
	t.users++
	ts.mu.Unlock()
	if !found {
		t.snapshot, t.err = ts.machines.snapshotTemplate(ctx, ts.image, shape)
		close(t.made)
	}
	if <-t.made; t.err != nil {
		ts.release(t)
		return nil, t.err
	}
	return t, nil
}

func (ts *templates) release(t *template) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.users--
	t.lastUsed = time.Now()
	if t.err != nil && ts.byShape[t.shape] == t {
		delete(ts.byShape, t.shape)
	}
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
