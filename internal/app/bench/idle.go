package bench

import (
	"fmt"
	"time"

	"ramet/internal/sys/host"
	ramet "ramet/sdk/go"
)

// measureIdle measures what sandboxes cost once each has run a command, and does nothing more.
func measureIdle(r *run) {
	count := r.scaled(500)
	name := fmt.Sprintf("%d idle", count)
	availableBefore := host.MemoryInfo("MemAvailable")
	start := r.series(milliseconds, "%s: create and first exec", name)
	var sandboxes []*ramet.Sandbox
	for i := 0; i < count && r.ctx.Err() == nil; i++ {
		made := r.sampleFirstUse(start, ramet.CreateOptions{TTL: 30 * time.Minute}, r.ready)
		sandboxes = append(sandboxes, made...)
	}
	defer r.discard(sandboxes...)

	r.sleep(3 * r.options.Settle)
	processes := processesOf(sandboxes)
	if len(sandboxes) == 0 || memoryOf(processes[sandboxes[0].ID], "Pss") == 0 {
		r.notMeasured(name+": memory and CPU", notLocal)
		return
	}
	memory := r.series(mebibytes, "%s: PSS of each", name)
	cpu := r.series("ms/min", "%s: CPU time of each", name)
	growth := r.series(mebibytes, "%s: the host's growth, for each", name)
	grown := availableBefore - host.MemoryInfo("MemAvailable")
	growth.add(float64(grown)/mebibyte/float64(len(sandboxes)), nil)
	sampleIdleCPU(r, cpu, processes)
	for _, dirs := range processes {
		memory.add(memoryOf(dirs, "Pss"), nil)
	}
}

// sampleIdleCPU adds the milliseconds of CPU time that each sandbox uses in a minute.
func sampleIdleCPU(r *run, series *Series, processes map[string][]string) {
	type reading struct {
		cpuTime time.Duration
		at      time.Time
	}
	before := make(map[string]reading)
	for id, dirs := range processes {
		before[id] = reading{cpuTime: cpuTimeOf(dirs), at: time.Now()}
	}
	r.sleep(3 * r.options.Settle)
	for id, dirs := range processes {
		used := cpuTimeOf(dirs) - before[id].cpuTime
		series.add(float64(used)/float64(time.Millisecond)/time.Since(before[id].at).Minutes(), nil)
	}
}
