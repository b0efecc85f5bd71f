package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/ipc"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// resultOfStat is the object's id for the commands that take an index.
func resultOfStat(command int32, id ipc.ID) uintptr {
	if command == linux.IPC_STAT {
		return 0
	}
	return uintptr(id)
}

// attachSegment maps a segment at the address that the program gave, or not at all.
func attachSegment(t *kernel.Task, options memmap.MMapOpts, flags int32) (hostarch.Addr, error) {
	remap := flags&linux.SHM_REMAP != 0
	if options.Addr == 0 && !remap {
		return t.MemoryManager().MMap(t, options)
	}
	if flags&linux.SHM_RND != 0 {
		options.Addr = options.Addr.RoundDown()
	}
	if options.Addr == 0 || !options.Addr.IsPageAligned() {
		return 0, linuxerr.EINVAL
	}
	options.Fixed = true
	options.Unmap = remap
	address, err := t.MemoryManager().MMap(t, options)
	if !remap && linuxerr.Equals(linuxerr.ENOMEM, err) {
		return 0, linuxerr.EINVAL // Something else is mapped there.
	}
	return address, err
}
