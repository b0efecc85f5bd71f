package sandbox

import (
	"maps"
	"slices"
	"time"
)

const (
	// fillRate is how fast one CPU can take memory or disk, in bytes a second. The monitor
	// looks again before what is left could be gone.
	fillRate           = 2 << 30
	minMeasureInterval = 10 * time.Millisecond
	maxMeasureInterval = time.Second

	// The CPUs are overloaded when they are all in use, and shared by this many busy sandboxes each.
	busySandboxesPerCPU = 8
)

// monitor measures the host for admission, and pauses sandboxes before the kernel would end one.
type monitor struct {
	*Manager
	cpuMeasuredAt time.Time
	cpuTime       time.Duration
	cpuTimes      map[*instance]time.Duration
	busyCPUs      float64
	cpuOverloaded bool
}

func (m *Manager) requestMeasurement() {
	select {
	case m.measureNow <- struct{}{}:
	default:
	}
}

func (m *monitor) run() {
	relief := newMemoryRelief(m.Manager)
	for {
		left := m.measure()
		relief.relieve(left)
		interval := time.Duration(float64(left) / fillRate / float64(m.config.Limits.CPUs) * float64(time.Second))
		if m.admission.waiting() > 0 {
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
	measured := load{memoryLeft: m.config.Host.MemoryLeft(), diskLeft: m.config.Host.DiskLeft(), busyCPUs: m.busyCPUs, cpuOverloaded: m.cpuOverloaded}
	m.admission.setLoad(measured)
	// The pool's memory is better spent on whoever waits.
	if s := m.source.Load(); s != nil && measured.memoryLeft < startReserve {
		for _, p := range s.allPools() {
			p.drain()
		}
	}
	return measured.memoryLeft
}

func (m *Manager) instances() []*instance {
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
	m.busyCPUs = (total - m.cpuTime).Seconds() / elapsed.Seconds()
	saturated := m.busyCPUs > 0.8*float64(cpus)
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
