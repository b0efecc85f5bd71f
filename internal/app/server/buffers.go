package server

import (
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/host"
)

// newBuffers takes zero for the default.
func newBuffers(mib int) *fairshare.Buffers {
	if mib == 0 {
		return fairshare.NewBuffers(max(256<<20, host.MemoryInfo("MemTotal")/64))
	}
	return fairshare.NewBuffers(int64(mib) << 20)
}
