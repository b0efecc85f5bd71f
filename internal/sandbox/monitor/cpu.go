package monitor

import (
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

// The CPUs are overloaded when they are all in use, and shared by this many busy sandboxes each.
const busySandboxesPerCPU = 8

// cpuGauge belongs to the monitor's goroutine.
type cpuGauge struct {
	busy       float64
	overloaded bool

	// These are as of the last measurement.
	measuredAt time.Time
	total      time.Duration
	bySandbox  map[*instance.Instance]time.Duration
}

// measure looks at single sandboxes only while the host as a whole is saturated.
func (g *cpuGauge) measure(host sandbox.Host, cpus int, sandboxes *instance.Registry) {
	elapsed := time.Since(g.measuredAt)
	if elapsed < maxInterval {
		return
	}
	previous := *g
	*g = cpuGauge{measuredAt: time.Now(), total: host.CPUTime()}
	g.busy = (g.total - previous.total).Seconds() / elapsed.Seconds()
	if g.busy <= 0.8*float64(cpus) {
		return
	}
	g.bySandbox = make(map[*instance.Instance]time.Duration)
	busySandboxes := 0
	for _, in := range sandboxes.Instances() {
		g.bySandbox[in] = in.Machine().CPUTime()
		before, known := previous.bySandbox[in]
		if known && g.bySandbox[in]-before > elapsed/50 {
			busySandboxes++
		}
	}
	g.overloaded = busySandboxes >= busySandboxesPerCPU*cpus
}
