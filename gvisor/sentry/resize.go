package main

import (
	"fmt"
	"time"

	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/gomaxprocs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/gvisor/sentry/disk"
	"ramet/internal/backend/protocol"
)

func (s *sentry) measure() (used protocol.Used) {
	used.MemoryBytes, _ = s.kernel.MemoryFile().TotalUsage() // It only looks at a file that is open.
	used.DiskBytes, used.Files = tmpfs.Used(s.disk.Files)
	used.Activity = activity()
	used.DiskStamp, used.DiskWritten = s.disk.SinceSave()
	return used
}

// resize changes nothing if the guest does not fit.
func (s *sentry) resize(request *protocol.SentryRequest) error {
	const room = 16 << 20 // for a command to start in
	k, ctx := s.kernel, s.kernel.SupervisorContext()
	if request.MemoryBytes < usage.MaximumTotalMemoryBytes {
		for giveUp := time.Now().Add(10 * time.Second); k.MemoryFile().Releasing() && time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
			if s.measure().MemoryBytes+room <= request.MemoryBytes { // What has just been freed counts until the host has it.
				break
			}
		}
	}
	k.Pause()
	defer k.Unpause()
	switch used := s.measure(); {
	case request.MemoryBytes < usage.MaximumTotalMemoryBytes && used.MemoryBytes+room > request.MemoryBytes:
		return fmt.Errorf("%sit needs %d MiB of memory", protocol.DoesNotFit, (used.MemoryBytes+room)>>20+1)
	case used.DiskBytes > request.DiskBytes:
		return fmt.Errorf("%sit needs %d MiB of disk", protocol.DoesNotFit, used.DiskBytes>>20+1)
	}
	s.limitMemory(request.MemoryBytes)
	tmpfs.Resize(s.disk.Files, request.DiskBytes, disk.MaxFiles(request.DiskBytes))
	root := vfs.RootFromContext(ctx)
	defer root.DecRef(ctx)
	shared, err := k.VFS().GetDentryAt(ctx, auth.CredentialsFromContext(ctx), &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse("/dev/shm")}, &vfs.GetDentryOptions{})
	if err == nil {
		if shared.Dentry() == shared.Mount().Root() {
			tmpfs.Resize(shared.Mount().Filesystem(), request.MemoryBytes/2, request.MaxFiles/8)
		}
		shared.DecRef(ctx)
	}
	k.SetApplicationCores(uint(request.CPUs))
	systrap.SetCPUs(request.CPUs)
	gomaxprocs.SetBase(request.CPUs)
	return nil
}
