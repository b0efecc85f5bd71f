package server

import (
	"ramet/internal/host"
	"ramet/internal/share"
)

// newBuffers takes zero for the default.
func newBuffers(mib int) *share.Buffers {
	if mib == 0 {
		return share.NewBuffers(max(256<<20, host.MemoryInfo("MemTotal")/64))
	}
	return share.NewBuffers(int64(mib) << 20)
}
