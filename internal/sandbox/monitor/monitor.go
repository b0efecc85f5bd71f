// Package monitor measures the host and its sandboxes. It feeds admission and the meter, and it
// pauses the sandboxes of the project that takes more than its share before the host runs out of memory or disk.
package monitor

import (
	"log/slog"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

const (
	// fillRate is how fast one CPU can take memory or disk, in bytes a second.
	// The monitor looks again before what is left could be gone.
	fillRate    = 2 << 30
	minInterval = 10 * time.Millisecond
	maxInterval = time.Second
	// queuedInterval is the longest while creates wait for room.
	queuedInterval = 50 * time.Millisecond
)

// Cluster is what the monitor needs of the other nodes, if there are any.
type Cluster interface {
	sandbox.Ownership
	// TryMigrateLocked pauses a sandbox for a node that has room, and reports whether it has. It needs the sandbox's lock.
	TryMigrateLocked(in *instance.Instance, why string) bool
}

// Config is what a Monitor is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Lifecycle   *lifecycle.Manager
	Admission   *admission.Controller
	Pools       *pool.Provider
	Machines    *pool.Machines
	Checkpoints *checkpoint.Store
	Cluster     Cluster
	Host        sandbox.Host
	Gateway     sandbox.Gateway
	Disk        *fairshare.Disk
	Buffers     *fairshare.Buffers
	Limits      sandbox.Limits
	Timeouts    sandbox.Timeouts
	Tasks       *tasks.Group
	Log         *slog.Logger
}

// Monitor has two goroutines: one watches memory and CPUs, and the other the disk.
type Monitor struct {
	Config
	cpus   cpuGauge
	memory *memoryRelief
	disk   *diskWatch
}

// New returns a monitor that already gives each new instance its limit on the disk.
func New(config Config) *Monitor {
	m := &Monitor{Config: config, memory: newMemoryRelief(config), disk: newDiskWatch(config)}
	config.Disk.Count(m.disk.heldBy)
	config.Sandboxes.OnAdd(m.disk.add)
	return m
}

// Start returns once admission has its first measurement.
func (m *Monitor) Start() {
	m.measureHost()
	m.Tasks.Go(m.run)
	m.Tasks.Go(m.disk.run)
}

func (m *Monitor) run() {
	for {
		memoryLeft := m.measureHost()
		m.memory.relieve(memoryLeft)
		interval := timeToFill(memoryLeft) / time.Duration(m.Limits.CPUs)
		if m.Admission.Status().Queued > 0 {
			interval = min(interval, queuedInterval)
		}
		select {
		case <-time.After(min(max(interval, minInterval), maxInterval)):
		case <-m.Admission.MeasurementWanted:
		case <-m.Tasks.Context().Done():
			return
		}
	}
}

// timeToFill is how long one CPU would need to take some bytes.
func timeToFill(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / fillRate * float64(time.Second))
}

func (m *Monitor) measureHost() (memoryLeft int64) {
	m.cpus.measure(m.Host, m.Limits.CPUs, m.Sandboxes)
	load := sandbox.HostLoad{MemoryLeft: m.Host.MemoryLeft(), DiskLeft: m.Host.DiskLeft(), BusyCPUs: m.cpus.busy, Overloaded: m.cpus.overloaded}
	m.Admission.SetLoad(load)
	if load.MemoryLeft < sandbox.StartReserve { // The pools' memory is better spent on whoever waits.
		m.Pools.Drain()
	}
	return load.MemoryLeft
}

// pauseKeepingMost needs the sandbox's lock. If the memory cannot be kept, it keeps the files, which are on the
// disk already. The sandbox has then lost its programs, and its next user is told so.
func pauseKeepingMost(manager *lifecycle.Manager, in *instance.Instance, cause sandbox.Reason, why string) error {
	if in.Record().GPUs == 0 {
		_, err := manager.PauseLocked(in, sandbox.PauseOptions{Cause: cause, Notice: why})
		if !errdefs.Is(err, errdefs.NoSpace) {
			return err
		}
	}
	notice := "its files are kept, but its programs have ended, since its memory could not be stored: " + why
	_, err := manager.PauseLocked(in, sandbox.PauseOptions{Cause: cause, Notice: notice, FilesOnly: true})
	return err
}
