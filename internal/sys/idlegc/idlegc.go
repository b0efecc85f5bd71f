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

// The names of the runtime's metrics.
const (
	totalBytes    = "/memory/classes/total:bytes"
	releasedBytes = "/memory/classes/heap/released:bytes"
	freeBytes     = "/memory/classes/heap/free:bytes"
	objectBytes   = "/memory/classes/heap/objects:bytes"
	liveBytes     = "/gc/heap/live:bytes"
)

// Start collects whenever the heap has doubled, or grown by slack bytes if that is more.
func Start(slack uint64) {
	debug.SetGCPercent(-1)
	pace(slack)
}

// pace moves the memory limit, which is now the only trigger, after each collection.
func pace(slack uint64) {
	now := read(totalBytes, releasedBytes, freeBytes, objectBytes, liveBytes)
	overhead := now[totalBytes] - now[releasedBytes] - now[freeBytes] - now[objectBytes]
	live := now[liveBytes]
	debug.SetMemoryLimit(int64(overhead + live + max(live, slack)))
	runtime.AddCleanup(new(*byte), pace, slack)
}

// Live returns the bytes that the last collection found in use.
func Live() uint64 { return read(liveBytes)[liveBytes] }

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
	now := read(objectBytes, freeBytes, liveBytes)
	live := cmp.Or(now[liveBytes], leastLive)
	if now[objectBytes]+now[freeBytes] > live+max(live/4, worthwhile) {
		debug.FreeOSMemory()
	}
}

// read returns some metrics of one moment, by their names.
func read(names ...string) map[string]uint64 {
	samples := make([]metrics.Sample, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	values := make(map[string]uint64, len(names))
	for _, sample := range samples {
		values[sample.Name] = sample.Value.Uint64()
	}
	return values
}
