package sandbox

import (
	"context"
	"sync"
	"time"
)

// Reading is what a machine has used so far. The rest holds from now until its next.
type Reading struct {
	MachineID string
	At        time.Time
	CPUTime   time.Duration
	// Last is set if the machine is the sandbox's no more.
	Last bool

	SandboxID, Project string
	Resources
	DiskBytes int64
}

// gauge is an instance's part in metering.
type gauge struct {
	mu        sync.Mutex
	stopped   bool
	diskBytes int64
	// recent are two readings at least a second apart, the older first.
	recent [2]Reading
}

func (m *Manager) meter(in *instance) { m.takeReading(in, false) }

// takeReading also returns an earlier one.
func (m *Manager) takeReading(in *instance, last bool) (earlier, latest Reading) {
	g := &in.gauge
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return g.recent[0], g.recent[1]
	}
	m.mu.Lock()
	latest = Reading{MachineID: in.machine.ID(), Last: last, SandboxID: in.record.ID, Project: in.project, Resources: in.record.Resources, DiskBytes: g.diskBytes}
	m.mu.Unlock()
	latest.At, latest.CPUTime, g.stopped = time.Now(), in.machine.CPUTime(), last
	m.config.Meter.Read(latest)
	if g.recent[0].At.IsZero() {
		g.recent = [2]Reading{latest, latest}
	} else if latest.At.Sub(g.recent[1].At) >= time.Second {
		g.recent = [2]Reading{g.recent[1], latest}
	}
	return g.recent[0], latest
}

// MeterAll takes a reading of each running sandbox.
func (m *Manager) MeterAll() {
	for _, in := range m.instances() {
		var total int64
		for _, bytes := range in.machine.DiskInUse() {
			total += bytes
		}
		in.gauge.mu.Lock()
		in.gauge.diskBytes = total
		in.gauge.mu.Unlock()
		m.meter(in)
	}
}

// Metrics are what a running sandbox uses at one moment.
type Metrics struct {
	At time.Time
	Resources
	Contents
	// BusyCPUs is the mean since an earlier measurement.
	BusyCPUs float64
}

// Measure neither resumes a sandbox nor keeps one from being idle.
func (m *Manager) Measure(ctx context.Context, project, id string) (metrics Metrics, err error) {
	err = m.change(ctx, project, id, func(in *instance) error {
		earlier, latest := m.takeReading(in, false)
		busy := (latest.CPUTime - earlier.CPUTime).Seconds() / max(latest.At.Sub(earlier.At), time.Millisecond).Seconds()
		metrics = Metrics{At: latest.At.UTC(), Resources: in.record.Resources, BusyCPUs: max(0, busy)}
		ctx, cancel := context.WithTimeoutCause(ctx, m.config.SilenceLimit, errAgentSilent)
		defer cancel()
		metrics.Contents, err = in.machine.Measure(ctx)
		return err
	}, func(paused Record) error { return paused.endedError() })
	return metrics, err
}

// Status is the state of the host as a whole.
type Status struct {
	// Queued creates wait for room.
	Queued                            int
	PooledBytes                       int64
	MemoryLeft, DiskLeft, BuffersLeft int64
}

// Status measures now.
func (m *Manager) Status() Status {
	return Status{m.admission.waiting() + m.unplaced.get().Sandboxes, m.pooledBytes.Load(), m.config.Host.MemoryLeft(), m.config.Host.DiskLeft(), m.config.Buffers.Free()}
}
