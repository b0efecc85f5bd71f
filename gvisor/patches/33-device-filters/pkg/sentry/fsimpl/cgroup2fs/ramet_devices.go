package cgroup2fs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/ebpf"
)

// AllowsDevice implements kernel.deviceFilter. As on Linux, the nearest programs count,
// and of those further up the ones that were attached with BPF_F_ALLOW_MULTI.
func (c *cgroup) AllowsDevice(request ebpf.DeviceRequest) bool {
	c.fs.treeMu.RLock()
	defer c.fs.treeMu.RUnlock()
	found := false
	for level := c; level != nil; level = level.parent {
		if level.bpf == nil {
			continue
		}
		slot := &level.bpf.Slots[ebpf.CGROUP_DEVICE]
		if found && slot.Flags&linux.BPF_F_ALLOW_MULTI == 0 {
			continue
		}
		for _, attached := range slot.Progs {
			found = true
			if !attached.Prog.AllowsDevice(request) {
				return false
			}
		}
	}
	return true
}
