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
	// slots keep new shapes from crowding out ordinary creates.
	slots chan struct{}

	mu     sync.Mutex
	byKind map[kind]*template
	// booting has a channel that is closed when a kind's boot has ended.
	booting map[kind]chan struct{}
}

// kind is what a template's snapshot is made from.
type kind struct {
	image, preload, warmUp string
	builtIn                bool
	shape                  Resources
	// defaults are in JSON.
	defaults string
	// A startup runs under its template's rules, and its project's ceiling.
	startup Startup
	project string
	egress  egressKey
}

// isShared reports whether it is the server's own, and the same for every project. Only these get pools unasked.
func (k kind) isShared() bool { return k.builtIn && k.project == "" }

type template struct {
	kind kind
	// It has one of these two.
	snapshot  Snapshot
	singleUse *singleUse

	users    int
	lastUsed time.Time
}

func newTemplate(of kind, booted *bootedTemplate) *template {
	if booted.hasPrograms && !of.startup.Copies {
		return &template{kind: of, singleUse: &singleUse{snapshot: booted.snapshot}, users: 1}
	}
	return &template{kind: of, snapshot: booted.snapshot, users: 1}
}

func (t *template) close() {
	snapshot := t.snapshot
	if t.singleUse != nil {
		snapshot = t.singleUse.take()
	}
	if snapshot != nil {
		_ = snapshot.Close() // It was only read.
	}
}

// acquire returns a template, which the caller must release.
func (ts *templates) acquire(ctx context.Context, wanted kind) (*template, error) {
	for {
		if t := ts.find(wanted); t != nil {
			return t, nil
		}
		ts.mu.Lock()
		other, booted := ts.booting[wanted], ts.byKind[wanted] != nil
		if other == nil && !booted {
			ts.booting[wanted] = make(chan struct{})
			ts.mu.Unlock()
			return ts.boot(ctx, wanted)
		}
		if ts.mu.Unlock(); !booted {
			select {
			case <-other:
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
	}
}

func (ts *templates) boot(ctx context.Context, wanted kind) (*template, error) {
	defer func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		close(ts.booting[wanted])
		delete(ts.booting, wanted)
	}()
	if wanted.startup == (Startup{}) { // That may take minutes, and mostly waits.
		select {
		case ts.slots <- struct{}{}:
			defer func() { <-ts.slots }()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	booted, err := ts.machines.bootTemplate(ctx, wanted, nil)
	if err != nil {
		return nil, err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byKind[wanted] = newTemplate(wanted, booted)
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
	var unused []*template
	for _, t := range ts.byKind {
		if t.users == 0 {
			unused = append(unused, t)
		}
	}
	slices.SortFunc(unused, func(a, b *template) int { return b.lastUsed.Compare(a.lastUsed) })
	for _, t := range unused[min(keptShapes, len(unused)):] {
		delete(ts.byKind, t.kind)
		t.close()
	}
}

// forget closes the unused ones of an image, or with none all.
func (ts *templates) forget(image string) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for k, t := range ts.byKind {
		if t.users == 0 && (image == "" || image == k.image) {
			delete(ts.byKind, k)
			t.close()
		}
	}
}
