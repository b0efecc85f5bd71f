package instance

import (
	"context"
	"sync/atomic"

	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// Instance is a sandbox that runs on one machine.
type Instance struct {
	registry    *Registry
	project     string
	machine     sandbox.Machine
	reservation *admission.Reservation
	// record is replaced only under the sandbox's lock.
	record  atomic.Pointer[sandbox.Record]
	changed tasks.Signal

	// agent is set, unless it cannot be reached, before connected is closed.
	agent     *client.Client
	connected chan struct{}

	lifetime context.Context
	end      context.CancelCauseFunc

	leaving   atomic.Bool
	forkPoint atomic.Pointer[string]
	gauge     gauge
}

func newInstance(registry *Registry, record sandbox.Record, machine sandbox.Machine, reservation *admission.Reservation) *Instance {
	in := &Instance{
		registry:    registry,
		project:     record.Project,
		machine:     machine,
		reservation: reservation,
		changed:     tasks.NewSignal(),
		connected:   make(chan struct{}),
	}
	in.record.Store(&record)
	in.lifetime, in.end = context.WithCancelCause(context.Background())
	return in
}

// ID is the sandbox's. It changes when the instance is promoted.
func (in *Instance) ID() string { return in.record.Load().ID }

// Project never changes.
func (in *Instance) Project() string { return in.project }

// Machine never changes.
func (in *Instance) Machine() sandbox.Machine { return in.machine }

// Reservation may be used only under the sandbox's lock.
func (in *Instance) Reservation() *admission.Reservation { return in.reservation }

// Record returns the present record. After a pause or an end, that says so.
func (in *Instance) Record() sandbox.Record { return *in.record.Load() }

// HasHistory reports whether the sandbox records steps.
func (in *Instance) HasHistory() bool { return in.record.Load().HasHistory() }

// SetRecord needs the sandbox's lock.
func (in *Instance) SetRecord(record sandbox.Record) {
	before := in.record.Swap(&record)
	if !record.Deadline.Equal(before.Deadline) || record.Idle != before.Idle {
		in.changed.Send()
	}
}

// Changed wakes the instance's one watcher after SetRecord has changed when the sandbox is due to pause or end.
func (in *Instance) Changed() <-chan struct{} { return in.changed }

// Lifetime ends when the instance does. Its cause is the error for the requests that were in progress.
func (in *Instance) Lifetime() context.Context { return in.lifetime }

// HasEnded reports whether the sandbox has been paused, replaced or ended.
func (in *Instance) HasEnded() bool { return in.lifetime.Err() != nil }

// WhyGone is for a caller whose channel to the agent has broken. It waits until the cause is known.
func (in *Instance) WhyGone() error {
	select {
	case <-in.lifetime.Done():
		return context.Cause(in.lifetime)
	case <-in.registry.Tasks.Context().Done():
		return sandbox.ErrStopping
	}
}

// Lock takes the sandbox's lock, unless the instance ends first.
func (in *Instance) Lock() (unlock func(), isRunning bool) {
	for {
		id := in.ID()
		unlock, err := in.registry.Lock(in.lifetime, in.project, id)
		if err != nil {
			return nil, false
		}
		if in.isRunningAs(id) {
			return unlock, true
		}
		unlock()
		if in.HasEnded() {
			return nil, false
		}
	}
}

// TryLock is Lock without the wait.
func (in *Instance) TryLock() (unlock func(), locked bool) {
	id := in.ID()
	unlock, locked = in.registry.locks.TryLock(lockName(in.project, id))
	if locked && !in.isRunningAs(id) {
		unlock()
		return nil, false
	}
	return unlock, locked
}

func (in *Instance) isRunningAs(id string) bool {
	return !in.HasEnded() && in.ID() == id
}

// AwaitChanges waits for the change that is in progress, such as a step.
func (in *Instance) AwaitChanges() {
	if unlock, isRunning := in.Lock(); isRunning {
		unlock()
	}
}

// MarkLeaving has new requests wait for the sandbox's lock, since the instance is about to end. It needs that lock.
func (in *Instance) MarkLeaving() (unmark func()) {
	in.leaving.Store(true)
	return func() { in.leaving.Store(false) }
}

// IsLeaving reports whether MarkLeaving is in force.
func (in *Instance) IsLeaving() bool { return in.leaving.Load() }

// SetAgent is called once. The agent is nil if it cannot be reached.
func (in *Instance) SetAgent(agent *client.Client) {
	in.agent = agent
	close(in.connected)
}

// Connected is closed once Agent no longer waits.
func (in *Instance) Connected() <-chan struct{} { return in.connected }

// Agent returns the connection to the guest. After a start of the server, it first waits for that to be made.
func (in *Instance) Agent() (*client.Client, error) {
	<-in.connected
	if in.agent == nil {
		return nil, sandbox.ErrAgentSilent
	}
	return in.agent, nil
}

// PinForkPoint keeps a running parent's last fork point after its children have gone, so that the
// next can share its files. A layer that has lost its last name would have to be copied.
func (in *Instance) PinForkPoint(snapshot string) {
	in.forkPoint.Store(&snapshot)
}

// PinnedForkPoint returns the empty string if there is none.
func (in *Instance) PinnedForkPoint() string {
	if pinned := in.forkPoint.Load(); pinned != nil {
		return *pinned
	}
	return ""
}

// Measure asks the guest's kernel, and does not count as a use of the sandbox.
func (in *Instance) Measure(ctx context.Context) (sandbox.Contents, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, in.registry.Timeouts.Silence, sandbox.ErrAgentSilent)
	defer cancel()
	return in.machine.Measure(ctx)
}

// Quiesce stops the traffic to the agent, so that a copy which is saved meanwhile finds no message half read.
func (in *Instance) Quiesce() (unquiesce func(), err error) {
	agent, err := in.Agent()
	if err != nil {
		return nil, err
	}
	unquiesce, err = agent.Quiesce()
	if err != nil {
		return nil, sandbox.ErrAgentSilent
	}
	agent.AwaitStarts()
	return unquiesce, nil
}

// errBuildStep keeps a build's secrets, which are in its steps' memory, from the host's disk and from other sandboxes.
var errBuildStep = errdefs.New(errdefs.Conflict, "the sandbox runs a step of a build, so it cannot be paused, forked or saved")

// Save returns the state of a sandbox that runs on. It needs the sandbox's lock.
func (in *Instance) Save() (sandbox.Snapshot, error) {
	if in.record.Load().IsBuildStep() {
		return nil, errBuildStep
	}
	return in.SaveToRead()
}

// SaveToRead is Save for a caller that only reads the state's files, and neither stores nor restores it.
func (in *Instance) SaveToRead() (sandbox.Snapshot, error) {
	unquiesce, err := in.Quiesce()
	if err != nil {
		return nil, err
	}
	defer unquiesce()
	return in.save(sandbox.SaveOptions{})
}

// StopAndSave leaves the machine stopped. It needs the sandbox's lock, and must follow Quiesce.
func (in *Instance) StopAndSave() (sandbox.Snapshot, error) {
	if in.record.Load().IsBuildStep() {
		return nil, errBuildStep
	}
	return in.save(sandbox.SaveOptions{Stay: true})
}

// save cannot be cancelled, since the machine would go on with it anyway.
func (in *Instance) save(options sandbox.SaveOptions) (sandbox.Snapshot, error) {
	timeouts := in.registry.Timeouts
	ctx, cancel := wire.WithSilenceTimeout(context.Background(), timeouts.Start(), timeouts.Excused)
	defer cancel()
	options.Resources = in.record.Load().Resources
	saved, err := in.machine.Snapshot(ctx, options)
	return saved, sandbox.ExplainFullDisk(err)
}
