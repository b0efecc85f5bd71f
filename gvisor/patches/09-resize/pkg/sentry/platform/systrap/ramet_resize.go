package systrap

import "sync/atomic"

// mostCPUs is how many threads each stub has address space for.
const mostCPUs = 64

var cpusNow atomic.Int32

// SetCPUs changes how many threads a stub may start. Those that it has, it keeps.
func SetCPUs(cpus int) { cpusNow.Store(int32(min(cpus, mostCPUs))) }

func stubThreads() int {
	if cpus := cpusNow.Load(); cpus != 0 {
		return int(cpus)
	}
	return maxSysmsgThreads
}
