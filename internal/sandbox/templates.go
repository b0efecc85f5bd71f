package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"
)

// keptShapes is how many unused snapshots are kept, besides the pool's.
const keptShapes = 16

// templates holds a snapshot for each image and shape that has been asked for.
type templates struct {
	machines *machines
	// booting has room for one, so that new shapes cannot crowd out ordinary creates.
	booting chan struct{}

	mu     sync.Mutex
	byKind map[kind]*template
}

// kind is what a template's snapshot is made from.
type kind struct {
	image, preload, warmUp string
	shape                  Shape
}

type template struct {
	kind     kind
	snapshot Snapshot

	users    int
	lastUsed time.Time
}

// acquire returns a template, which the caller must release.
func (ts *templates) acquire(ctx context.Context, wanted kind) (*template, error) {
	if t := ts.find(wanted); t != nil {
		return t, nil
	}
	select {
	case ts.booting <- struct{}{}:
		defer func() { <-ts.booting }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t := ts.find(wanted); t != nil {
		return t, nil
	}
	snapshot, err := ts.machines.snapshotTemplate(ctx, wanted)
	if err != nil {
		return nil, err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byKind[wanted] = &template{kind: wanted, snapshot: snapshot, users: 1}
	return ts.byKind[wanted], nil
}

func (ts *templates) find(wanted kind) *template {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byKind[wanted]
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
	for _, t := range ts.byKind {
		if t.users == 0 {
			unused = append(unused, t)
		}
	}
	slices.SortFunc(unused, func(a, b *template) int { return b.lastUsed.Compare(a.lastUsed) })
	for _, t := range unused[min(keep, len(unused)):] {
		delete(ts.byKind, t.kind)
		_ = t.snapshot.Close() // It was only read.
	}
}

func (ts *templates) close() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.trimLocked(0)
}
