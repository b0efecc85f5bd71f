package shm

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// mostPages keeps half of the memory from segments, which no kill would free.
func mostPages() uint64 {
	return usage.MaximumTotalMemoryBytes / 2 >> hostarch.PageShift
}
