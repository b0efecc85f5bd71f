package sandboxtest

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// MachineOverhead is the memory that a fake machine takes besides its files in /dev/shm.
const MachineOverhead = 16 << 20

var errMachineGone = errors.New("the machine is gone")

// Machine implements sandbox.Machine.
type Machine struct {
	id                 string
	backend            *Backend
	faults             *Faults
	toGuest, fromGuest *pipe

	mu        sync.Mutex
	resources sandbox.Resources
	state     *state
	// stopped is set while only the agent runs.
	stopped bool
	dead    bool
	death   sandbox.Death
	idle    bool
	mounts  []sandbox.Mount
	trusted string
	cpuTime time.Duration
	// activity rises, and activeAt moves, whenever a program runs or a file changes.
	activity uint64
	activeAt time.Time
	// alarms wake the processes that sleep, and starters counts the callers that wait for each process.
	alarms     map[string]*time.Timer
	starters   map[string]int
	unseenEnds []guest.End
	// changed is closed and replaced whenever a process changes.
	changed chan struct{}
}

func newMachine(id string, backend *Backend) *Machine {
	m := &Machine{
		id: id, backend: backend, faults: backend.faults, toGuest: newPipe(), fromGuest: newPipe(),
		state: bootedState(), activity: 1,
		alarms: make(map[string]*time.Timer), starters: make(map[string]int), changed: make(chan struct{}),
	}
	go wire.Serve(m.toGuest.open(), m.fromGuest.open(), m.handle) //nolint:errcheck // It ends when the machine dies.
	return m
}

func (m *Machine) notify() {
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *Machine) noteActivity() {
	m.activity++
	m.activeAt = time.Now()
	m.cpuTime += time.Millisecond
}

// call runs one method under the machine's lock, unless the method is to fail or the machine has died.
func (m *Machine) call(name string, method func() error) error {
	if err := m.faults.enter(name); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dead {
		return errMachineGone
	}
	return method()
}

// ID implements sandbox.Machine.
func (m *Machine) ID() string { return m.id }

// Channel implements sandbox.Machine.
func (m *Machine) Channel() (io.ReadCloser, io.WriteCloser, error) {
	if err := m.faults.enter("Machine.Channel"); err != nil {
		return nil, nil, err
	}
	return m.fromGuest.open(), m.toGuest.open(), nil
}

// NIC implements sandbox.Machine. Only a real gateway asks for it.
func (*Machine) NIC() (int, error) { return 0, errors.New("a fake machine has no network") }

// Snapshot implements sandbox.Machine.
func (m *Machine) Snapshot(_ context.Context, options sandbox.SaveOptions) (sandbox.Snapshot, error) {
	var captured *state
	err := m.call("Machine.Snapshot", func() error {
		if m.state.DiskWritten {
			m.state.DiskStamp = serials.Add(1)
			m.state.DiskWritten = false
		}
		m.stopped = m.stopped || options.Stay
		captured = m.state.clone()
		return nil
	})
	if err != nil {
		return nil, err
	}
	saved := savedMachine{Serial: serials.Add(1), Resources: options.Resources, State: captured, HasMemory: true}
	saved.OfTemplate = captured.Identity.Hostname == ""
	if saved.Resources.GPUs > 0 {
		saved.Resources.GPUs = 0
		saved = saved.filesOnly()
	}
	return m.backend.openHandle(saved), nil
}

// Continue implements sandbox.Machine.
func (m *Machine) Continue(context.Context) error {
	return m.call("Machine.Continue", func() error {
		m.stopped = false
		m.runProcesses()
		return nil
	})
}

// Resize implements sandbox.Machine.
func (m *Machine) Resize(_ context.Context, _, to sandbox.Resources) error {
	return m.call("Machine.Resize", func() error {
		if total(m.state.memoryUsage()) > int64(to.MemoryMiB)<<20 {
			return errdefs.New(errdefs.Conflict, "the sandbox does not fit into that size")
		}
		m.resources = to
		return nil
	})
}

// Mount implements sandbox.Machine. It only notes the mounts.
func (m *Machine) Mount(_ context.Context, mounts []sandbox.Mount, _ int) error {
	return m.call("Machine.Mount", func() error {
		m.mounts = slices.Clone(mounts)
		return nil
	})
}

// LimitDisk implements sandbox.Machine. Like a microVM, a fake machine does not heed the floor.
func (m *Machine) LimitDisk(context.Context, int64) error {
	return m.faults.enter("Machine.LimitDisk")
}

// Measure implements sandbox.Machine.
func (m *Machine) Measure(context.Context) (sandbox.Contents, error) {
	var contents sandbox.Contents
	err := m.call("Machine.Measure", func() error {
		contents = sandbox.Contents{
			MemoryBytes: total(m.state.memoryUsage()),
			DiskBytes:   total(m.state.diskUsage()),
			Files:       int64(len(m.state.Files)),
			Activity:    m.activity,
			DiskStamp:   m.state.DiskStamp,
			DiskWritten: m.state.DiskWritten,
		}
		return nil
	})
	return contents, err
}

// SetIdle implements sandbox.Machine.
func (m *Machine) SetIdle(idle bool) error {
	return m.call("Machine.SetIdle", func() error {
		m.idle = idle
		return nil
	})
}

// MemoryInUse implements sandbox.Machine.
func (m *Machine) MemoryInUse() sandbox.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	usage := m.state.memoryUsage()
	usage[m.id] = MachineOverhead
	return usage
}

// DiskInUse implements sandbox.Machine.
func (m *Machine) DiskInUse() sandbox.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.diskUsage()
}

// CPUTime implements sandbox.Machine.
func (m *Machine) CPUTime() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cpuTime
}

// Kill implements sandbox.Machine.
func (m *Machine) Kill() {
	if !m.faults.hasCrashed() {
		m.Die(sandbox.Death{})
	}
}

// Destroy implements sandbox.Machine. If it is made to fail, the machine has died but is not freed.
func (m *Machine) Destroy() (sandbox.Death, error) {
	err := m.faults.enter("Machine.Destroy")
	m.Kill()
	if err == nil {
		m.backend.forget(m)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.death, err
}

// Die ends the machine behind the server's back, as a crash of its kernel does.
func (m *Machine) Die(death sandbox.Death) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dead {
		return
	}
	m.dead = true
	m.death = death
	for _, alarm := range m.alarms {
		alarm.Stop()
	}
	m.toGuest.breakOff()
	m.fromGuest.breakOff()
}

// SendGarbage breaks the channel's protocol, as a compromised agent might.
func (m *Machine) SendGarbage() {
	_, _ = m.fromGuest.open().Write([]byte("garbage")) // A machine that has died sends nothing.
}

// MachineStatus is what a test can see of a machine from outside.
type MachineStatus struct {
	Resources sandbox.Resources
	Identity  guest.Identity
	Setup     guest.Setup
	Mounts    []sandbox.Mount
	// Trusted is the certificates that its agent was last given.
	Trusted string
	// Idle is set while it waits in a pool, and Stopped while only its agent runs.
	Idle, Stopped, Dead bool
}

// Status looks at the machine, and does not count as a use of it.
func (m *Machine) Status() MachineStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	return MachineStatus{
		Resources: m.resources, Identity: m.state.Identity, Setup: m.state.Setup, Mounts: m.mounts, Trusted: m.trusted,
		Idle: m.idle, Stopped: m.stopped, Dead: m.dead,
	}
}

// File returns the text of a file, or nothing if there is none. It does not count as a use of the machine.
func (m *Machine) File(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return string(m.state.Files[absolute(name)].Data)
}

// ImageError implements sandbox.Machine.
func (*Machine) ImageError(time.Time) error {
	return errdefs.New(errdefs.ImageUnavailable, "a part of the image could not be fetched")
}
