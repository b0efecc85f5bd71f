package instance

import (
	"sync"
	"time"

	"ramet/internal/sandbox"
)

// gauge is an instance's part in metering.
type gauge struct {
	mu sync.Mutex
	// stopped is set by the last reading.
	stopped   bool
	diskBytes int64
	// older and newer are at least a second apart, except at first.
	older, newer sandbox.Reading
}

// TakeReading tells the meter what the machine has used. It returns that reading, and an earlier one.
func (in *Instance) TakeReading() (earlier, latest sandbox.Reading) {
	return in.read(sandbox.Reading{})
}

// TakeLastReading must come before the machine is destroyed. Later readings have no effect.
func (in *Instance) TakeLastReading() {
	in.read(sandbox.Reading{Last: true})
}

// TakeReadingWithDisk is TakeReading, and also measures the machine's files, which takes longer.
func (in *Instance) TakeReadingWithDisk() {
	bytes := in.machine.DiskInUse().Total()
	in.gauge.mu.Lock()
	in.gauge.diskBytes = bytes
	in.gauge.mu.Unlock()
	in.TakeReading()
}

func (in *Instance) read(reading sandbox.Reading) (earlier, latest sandbox.Reading) {
	g := &in.gauge
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return g.older, g.newer
	}
	g.stopped = reading.Last

	record := in.record.Load()
	reading.MachineID = in.machine.ID()
	reading.SandboxID = record.ID
	reading.Project = record.Project
	reading.Resources = record.Resources
	reading.DiskBytes = g.diskBytes
	reading.At = time.Now()
	reading.CPUTime = in.machine.CPUTime()
	in.registry.Meter.Read(reading)

	if g.older.At.IsZero() {
		g.older = reading
		g.newer = reading
	} else if reading.At.Sub(g.newer.At) >= time.Second {
		g.older = g.newer
		g.newer = reading
	}
	return g.older, reading
}
