package main

import (
	"runtime"
	"runtime/debug"
	"time"

	"gvisor.dev/gvisor/pkg/sentry/usage"

	"ramet/gvisor/sentry/volumefs"
	"ramet/internal/sys/idlegc"
)

// isHeapFullForMessages bounds the queues that no kill would empty. The heap may double before a collection
// measures it again, and must then still be short of where limitHeap begins to kill.
func isHeapFullForMessages() bool {
	limit := 16<<20 + usage.MaximumTotalMemoryBytes/4
	if idlegc.Live() <= limit {
		return false
	}
	runtime.GC() // The guest may have emptied its queues since the last one.
	return idlegc.Live() > limit
}

// limitHeap treats buffers that the guest piles up in the sentry as its memory.
// The host's limit has room for this heap to double.
func (s *sentry) limitHeap() {
	for idlegc.Live() > 48<<20+usage.MaximumTotalMemoryBytes/2 && s.kernel.KillDescriptorHoarder() {
		time.Sleep(200 * time.Millisecond) // Its descriptors close as it exits.
		debug.FreeOSMemory()
	}
}

// trimWhenIdle gives garbage back to the host after each spell of work.
func (s *sentry) trimWhenIdle() {
	firstDelay := 2 * time.Second // A restore leaves much garbage.
	for {
		idle := make(chan struct{})
		go trimUntil(idle, firstDelay)
		s.kernel.WaitForIdle(time.Second)
		close(idle)
		firstDelay = trimInterval
		if freed := volumefs.Cache.Empty(); freed > 1<<20 {
			debug.FreeOSMemory() // Trim would take the cache to be in use still.
		}
		trimHeap()
		s.kernel.WaitForTaskActivity(nil)
	}
}

const trimInterval = 30 * time.Second

// trimUntil serves a guest that is never idle for long, as is one with a database's timers.
func trimUntil(idle <-chan struct{}, delay time.Duration) {
	for {
		select {
		case <-idle:
			return
		case <-time.After(delay):
			trimHeap()
		}
		delay = trimInterval
	}
}

func trimHeap() {
	idlegc.Trim(4<<20, 1<<20) // A first collection costs as much as a restore leaves.
}
