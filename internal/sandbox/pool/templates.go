package pool

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// maxIdleTemplates is how many unused snapshots are kept, besides those of the pools.
const maxIdleTemplates = 16

// key is all that a template's snapshot is made from, in a form that can be compared.
type key struct {
	image, preload, warmUp string
	builtIn                bool
	resources              sandbox.Resources
	// defaults are in JSON.
	defaults string
	// A start-up runs under its template's egress rules, which are in JSON, and under its project's ceiling.
	startup sandbox.Startup
	egress  string
	project string
	// These follow from the fields above.
	startsPrograms, hasStack bool
	startTimeout             time.Duration
}

func keyOf(project string, spec sandbox.TemplateSpec, resources sandbox.Resources) key {
	k := key{
		image:     spec.Image,
		preload:   spec.Preload,
		warmUp:    spec.WarmUp,
		builtIn:   spec.BuiltIn,
		resources: resources,
		defaults:  encode(spec.Defaults),
		startup:   spec.Startup,

		startsPrograms: spec.StartsPrograms(),
		hasStack:       spec.Defaults.Stack != nil,
		startTimeout:   spec.StartTimeout(),
	}
	if k.startsPrograms {
		k.project = project
		k.egress = encode(spec.Egress)
	}
	return k
}

func encode(value any) string {
	encoded, _ := json.Marshal(value) // Plain data always encodes, and maps come out sorted.
	return string(encoded)
}

func decode[T any](encoded string) (value T) {
	_ = json.Unmarshal([]byte(encoded), &value) // It comes from encode.
	return value
}

// isShared reports whether the template is the server's own, and the same for every project. Only those get pools unasked.
func (k key) isShared() bool {
	return k.builtIn && k.project == ""
}

// template is a booted template.
type template struct {
	key key
	// It has one of these two.
	snapshot  sandbox.Snapshot
	singleUse *singleUse
	// loaded, if set, has the files on which each start of a stack boots. See loadOnce.
	loaded sandbox.Snapshot

	// These are guarded by templates.mu.
	users    int
	lastUsed time.Time
}

func (t *template) isSingleUse() bool {
	return t.singleUse != nil
}

func (t *template) close() {
	saved := t.snapshot
	if t.isSingleUse() {
		saved = t.singleUse.take()
	}
	if saved != nil {
		_ = saved.Close() // It was only read.
	}
	if t.loaded != nil {
		_ = t.loaded.Close()
	}
}

// templates holds a snapshot for each key that has been asked for.
type templates struct {
	machines *Machines
	gateway  sandbox.Gateway
	disk     *fairshare.Disk
	// slots keep new templates from crowding out ordinary creates.
	slots   tasks.Slots
	started startedTemplates

	mu    sync.Mutex
	byKey map[key]*template
	// booting has a channel that is closed when a key's boot has ended.
	booting map[key]chan struct{}
}

func newTemplates(config Config) *templates {
	return &templates{
		machines: config.Machines,
		gateway:  config.Gateway,
		disk:     config.Disk,
		slots:    tasks.NewSlots(config.Limits.CPUs),
		byKey:    make(map[key]*template),
		booting:  make(map[key]chan struct{}),
	}
}

// acquire returns a template, which the caller must release. Of several callers, one boots it and the others wait.
func (ts *templates) acquire(ctx context.Context, wanted key) (*template, error) {
	for {
		t, otherBoot := ts.findOrClaim(wanted)
		if t != nil {
			return t, nil
		}
		if otherBoot == nil {
			return ts.bootClaimed(ctx, wanted)
		}
		select {
		case <-otherBoot:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// findOrClaim returns the template, or a boot in progress. If there is neither, the caller must call bootClaimed.
func (ts *templates) findOrClaim(wanted key) (t *template, otherBoot <-chan struct{}) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.byKey[wanted]; t != nil {
		t.users++
		return t, nil
	}
	if other := ts.booting[wanted]; other != nil {
		return nil, other
	}
	ts.booting[wanted] = make(chan struct{})
	return nil, nil
}

func (ts *templates) bootClaimed(ctx context.Context, wanted key) (*template, error) {
	defer ts.unclaim(wanted)
	if !wanted.startsPrograms { // A start-up may take minutes, and mostly waits.
		if err := ts.slots.Take(ctx); err != nil {
			return nil, err
		}
		defer ts.slots.Free()
	}
	t := &template{key: wanted, users: 1}
	if err := ts.bootFirst(ctx, t); err != nil {
		t.close()
		return nil, err
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byKey[wanted] = t
	return t, nil
}

// bootFirst fills in a new template's snapshots.
func (ts *templates) bootFirst(ctx context.Context, t *template) (err error) {
	if t.key.hasStack && !t.key.startup.Copies {
		t.loaded, err = ts.loadOnce(ctx, t.key)
		if err != nil {
			return err
		}
	}
	booted, err := ts.boot(ctx, t.key, t.loaded, nil)
	if err != nil {
		return err
	}
	if booted.hasPrograms && !t.key.startup.Copies {
		t.singleUse = &singleUse{snapshot: booted.snapshot}
	} else {
		t.snapshot = booted.snapshot
	}
	return nil
}

func (ts *templates) unclaim(wanted key) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	close(ts.booting[wanted])
	delete(ts.booting, wanted)
}

// find is acquire without a boot. It returns nil if the template is not there.
func (ts *templates) find(wanted key) *template {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byKey[wanted]
	if t != nil {
		t.users++
	}
	return t
}

func (ts *templates) release(released *template) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	released.users--
	released.lastUsed = time.Now()

	var idle []*template
	for _, t := range ts.byKey {
		if t.users == 0 {
			idle = append(idle, t)
		}
	}
	slices.SortFunc(idle, func(a, b *template) int { return b.lastUsed.Compare(a.lastUsed) })
	for _, t := range idle[min(maxIdleTemplates, len(idle)):] {
		delete(ts.byKey, t.key)
		t.close()
	}
}

// forget closes the unused templates of an image, or with none all that are unused.
func (ts *templates) forget(image string) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for k, t := range ts.byKey {
		if t.users == 0 && (image == "" || image == k.image) {
			delete(ts.byKey, k)
			t.close()
		}
	}
}
