// Package idlegc paces Go's collector by growth alone.
//
// The runtime otherwise collects every two minutes, which would wake each idle
// sandbox twice: in its sentry and in its agent.
package idlegc

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Start collects whenever the heap has doubled, or grown by slack bytes if that is more.
func Start(slack uint64) {
	debug.SetGCPercent(-1)
	pace(slack)
}

// pace moves the memory limit, which is now the only trigger, after each collection.
func pace(slack uint64) {
	v := read("/memory/classes/total:bytes", "/memory/classes/heap/released:bytes", "/memory/classes/heap/free:bytes",
		"/memory/classes/heap/objects:bytes", "/gc/heap/live:bytes")
	overhead, live := v[0]-v[1]-v[2]-v[3], v[4]
	debug.SetMemoryLimit(int64(overhead + live + max(live, slack)))
	runtime.AddCleanup(new(*byte), pace, slack)
}

// Live returns the bytes that the last collection found in use.
func Live() uint64 { return read("/gc/heap/live:bytes")[0] }

// AfterEach calls f after collections, one call at a time.
func AfterEach(f func()) {
	runtime.AddCleanup(new(*byte), func(f func()) {
		go func() {
			f()
			AfterEach(f)
		}()
	}, f)
}

// Trim returns garbage to the system, if there may be at least worthwhile bytes of it.
// Until a collection has found out, leastLive bytes are taken to be in use.
func Trim(leastLive, worthwhile uint64) {
	v := read("/memory/classes/heap/objects:bytes", "/memory/classes/heap/free:bytes", "/gc/heap/live:bytes")
	if live := cmp.Or(v[2], leastLive); v[0]+v[1] > live+max(live/4, worthwhile) {
		debug.FreeOSMemory()
	}
}

func read(names ...string) []uint64 {
	samples := make([]metrics.Sample, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	values := make([]uint64, len(names))
	for i, sample := range samples {
		values[i] = sample.Value.Uint64()
	}
	return values
}
