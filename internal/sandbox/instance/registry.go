// Package instance owns the running sandboxes of this host, and each sandbox's one lock.
//
// An Instance is a sandbox on one machine. A pause ends the instance, and a resume or a rewind makes a new one.
// Whatever changes a sandbox, running or paused, holds its lock: through Registry.Change for a caller that
// names it, or through Instance.Lock for background work.
package instance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Config is what a Registry is made from.
type Config struct {
	Records   sandbox.Records
	Ownership sandbox.Ownership
	Meter     sandbox.Meter
	Timeouts  sandbox.Timeouts
	Tasks     *tasks.Group
}

// Registry finds sandboxes, and lets one caller at a time change each.
type Registry struct {
	Config
	locks flight.Locks
	// queues lets only one request at a time wait for each lock. Background work, such as an eviction, so never waits behind them all.
	queues    flight.Locks
	observers []func(*Instance)

	mu      sync.Mutex
	running map[string]*Instance
}

// New returns a registry without instances.
func New(config Config) *Registry {
	return &Registry{Config: config, running: make(map[string]*Instance)}
}

// OnAdd has observer called with each new instance. It must come before the first Add, and observer must not wait.
func (r *Registry) OnAdd(observer func(*Instance)) {
	r.observers = append(r.observers, observer)
}

// Add registers a sandbox whose record is stored, and takes over its reservation. The caller must follow with SetAgent.
func (r *Registry) Add(record sandbox.Record, machine sandbox.Machine, reservation *admission.Reservation) *Instance {
	in := newInstance(r, record, machine, reservation.Transfer())
	in.TakeReading()
	r.mu.Lock()
	r.running[record.ID] = in
	r.mu.Unlock()
	for _, observer := range r.observers {
		observer(in)
	}
	return in
}

// Remove ends an instance whose sandbox is now paused or ended, or has yet to fall back on a step. It needs the sandbox's lock.
func (r *Registry) Remove(in *Instance, record sandbox.Record) {
	r.mu.Lock()
	in.record.Store(&record)
	delete(r.running, record.ID)
	r.mu.Unlock()
	if record.State == sandbox.Running {
		in.end(sandbox.ErrFallingBack)
		return
	}
	in.end(record.NotRunningError())
}

// RemoveReplaced ends an instance whose sandbox goes on in another. It needs the sandbox's lock.
func (r *Registry) RemoveReplaced(in *Instance) {
	r.mu.Lock()
	delete(r.running, in.ID())
	r.mu.Unlock()
	in.end(sandbox.ErrReplaced)
}

// Reassign has an instance go on as another sandbox. It needs the locks of both.
func (r *Registry) Reassign(in *Instance, record sandbox.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, in.ID())
	in.SetRecord(record)
	r.running[record.ID] = in
}

// Instance returns nil unless the sandbox is running on this host.
func (r *Registry) Instance(project, id string) *Instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	in := r.running[id]
	if in == nil || in.project != project {
		return nil
	}
	return in
}

// Instances returns all that run on this host.
func (r *Registry) Instances() []*Instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.running))
}

// Running returns the records of all that run on this host.
func (r *Registry) Running() (records []sandbox.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, in := range r.running {
		records = append(records, in.Record())
	}
	return records
}

// PinnedForkPoints returns what Instance.PinForkPoint has pinned.
func (r *Registry) PinnedForkPoints() (snapshots []string) {
	for _, in := range r.Instances() {
		if pinned := in.PinnedForkPoint(); pinned != "" {
			snapshots = append(snapshots, pinned)
		}
	}
	return snapshots
}

func (r *Registry) runningRecord(id string) (_ sandbox.Record, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	in := r.running[id]
	if in == nil {
		return sandbox.Record{}, false
	}
	return in.Record(), true
}

// Get returns a sandbox by its id or name, unless it was deleted.
func (r *Registry) Get(ctx context.Context, project, idOrName string) (sandbox.Record, error) {
	record, found := r.runningRecord(idOrName)
	if found && record.Project == project {
		return record, nil
	}
	record, err := r.Records.Sandbox(ctx, project, idOrName)
	if errdefs.Is(err, errdefs.NotFound) {
		return sandbox.Record{}, sandbox.NoSandbox(idOrName)
	}
	if err != nil {
		return sandbox.Record{}, err
	}
	if record.EndReason == sandbox.Deleted {
		return sandbox.Record{}, errdefs.New(errdefs.NotFound, "sandbox %s was deleted", idOrName)
	}
	return record, nil
}

// GetLive is Get for a sandbox that must be running or paused.
func (r *Registry) GetLive(ctx context.Context, project, idOrName string) (sandbox.Record, error) {
	record, err := r.Get(ctx, project, idOrName)
	if err != nil {
		return sandbox.Record{}, err
	}
	if record.State == sandbox.Ended {
		return sandbox.Record{}, record.NotRunningError()
	}
	return record, nil
}

// Find returns a running or paused sandbox of any project, for a visitor who has only its id.
func (r *Registry) Find(ctx context.Context, id string) (sandbox.Record, error) {
	if record, found := r.runningRecord(id); found {
		return record, nil
	}
	record, err := r.Records.SandboxOfAnyProject(ctx, id)
	if errdefs.Is(err, errdefs.NotFound) || record.State == sandbox.Ended {
		return sandbox.Record{}, sandbox.NoSandbox(id)
	}
	return record, err
}

// Resolve turns a name into an id.
func (r *Registry) Resolve(ctx context.Context, project, idOrName string) (string, error) {
	if sandbox.LooksLikeID(idOrName) {
		return idOrName, nil
	}
	record, err := r.Get(ctx, project, idOrName)
	return record.ID, err
}

// List returns a project's sandboxes, newest first.
func (r *Registry) List(ctx context.Context, query sandbox.Query) ([]sandbox.Record, error) {
	if query.Project == "" {
		return nil, errors.New("a list needs a project")
	}
	if err := sandbox.CheckLabels(query.Labels); err != nil {
		return nil, err
	}
	return r.Records.Sandboxes(ctx, query)
}

// The writes below cannot be cancelled: a write that was given up on may have happened all the same.

// Update stores a record so that it survives the server's death.
func (r *Registry) Update(record *sandbox.Record) error {
	return r.Records.UpdateSandbox(context.Background(), record)
}

// Commit stores all of some records or none, so that they also survive a power cut.
func (r *Registry) Commit(records ...*sandbox.Record) error {
	return r.Records.CommitSandboxes(context.Background(), records...)
}

// Write is Commit if a snapshot's fate depends on the change, and otherwise Update.
func (r *Registry) Write(before, after sandbox.Record) error {
	if before.Snapshot != after.Snapshot {
		return r.Commit(&after)
	}
	return r.Update(&after)
}
