package sandbox

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// fillRate is how fast one CPU can take memory, in bytes a second. The monitor
	// looks again before what is left could be gone.
	fillRate           = 2 << 30
	minMeasureInterval = 10 * time.Millisecond
	maxMeasureInterval = time.Second

	// The CPUs are overloaded when they are all in use, and shared by this many busy sandboxes each.
	busySandboxesPerCPU = 8
)

// monitor measures the host for admission, and ends sandboxes before the kernel would.
type monitor struct {
	*Manager
	cpuMeasuredAt time.Time
	cpuTime       time.Duration
	cpuTimes      map[*instance]time.Duration
	cpuOverloaded bool
}

func (m *Manager) requestMeasurement() {
	select {
	case m.measureNow <- struct{}{}:
	default:
	}
}

func (m *monitor) run() {
	for {
		left := m.measure()
		if left < 0 {
			m.relieve()
		}
		interval := time.Duration(float64(left) / fillRate / float64(m.config.Limits.CPUs) * float64(time.Second))
		if m.admission.waiting() {
			interval = min(interval, 5*minMeasureInterval)
		}
		select {
		case <-time.After(min(max(interval, minMeasureInterval), maxMeasureInterval)):
		case <-m.measureNow:
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *monitor) measure() (memoryLeft int64) {
	m.measureCPU()
	measured := load{memoryLeft: m.config.Host.MemoryLeft(), diskFull: m.config.Host.DiskLeft() < 0, cpuOverloaded: m.cpuOverloaded}
	m.admission.setLoad(measured)
	// The pool's memory is better spent on whoever waits.
	if s := m.source.Load(); s != nil && measured.memoryLeft < startReserve {
		s.pool.drain()
	}
	return measured.memoryLeft
}

func (m *monitor) instances() []*instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.live))
}

// measureCPU looks at single sandboxes only while the host as a whole is saturated.
func (m *monitor) measureCPU() {
	elapsed := time.Since(m.cpuMeasuredAt)
	if elapsed < maxMeasureInterval {
		return
	}
	total, cpus := m.config.Host.CPUTime(), m.config.Limits.CPUs
	saturated := (total - m.cpuTime).Seconds() > 0.8*elapsed.Seconds()*float64(cpus)
	previous, busy := m.cpuTimes, 0
	m.cpuMeasuredAt, m.cpuTime, m.cpuTimes = time.Now(), total, nil
	if saturated {
		m.cpuTimes = make(map[*instance]time.Duration)
		for _, in := range m.instances() {
			m.cpuTimes[in] = in.machine.CPUTime()
			if before, ok := previous[in]; ok && m.cpuTimes[in]-before > elapsed/50 {
				busy++
			}
		}
	}
	m.cpuOverloaded = busy >= busySandboxesPerCPU*cpus
}

// relieve ends the sandbox that uses the most memory, which frees the most at
// the cost of the fewest.
func (m *monitor) relieve() {
	// What is being freed may be enough, but on a busy host something always is.
	const patience = 10
	for range patience {
		if m.machines.pending.Load() > 0 && m.config.Host.MemoryLeft() < 0 {
			time.Sleep(minMeasureInterval)
		}
	}
	var largest *instance
	var most int64
	for _, in := range m.instances() {
		if used := in.machine.MemoryInUse(); used > most {
			largest, most = in, used
		}
	}
	if largest == nil || m.config.Host.MemoryLeft() >= 0 {
		return
	}
	largest.turn.Lock()
	defer largest.turn.Unlock()
	m.config.Log.Warn("the host is short of memory, so its largest sandbox is ended", "id", largest.record.ID, "mib", most>>20)
	m.endLocked(largest, MemoryPressure, fmt.Sprintf("the host ran short of memory, and this sandbox used the most: %d MiB", most>>20))
	m.machines.destroy(largest.machine) // Its memory must be back before the next is judged.
}
