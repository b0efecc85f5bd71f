package main

import (
	"fmt"
	"time"

	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/gomaxprocs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/sys"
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
	s.withMountAt("/dev/shm", func(shared *vfs.Filesystem) {
		tmpfs.Resize(shared, request.MemoryBytes/2, request.MaxFiles/8)
	})
	if uint(request.CPUs) != k.ApplicationCores() {
		k.SetApplicationCores(uint(request.CPUs))
		s.withMountAt("/sys", func(sysfs *vfs.Filesystem) { sys.RenewCPUs(ctx, sysfs) })
	}
	s.useCPUs(request.CPUs)
	return nil
}

// withMountAt does nothing if the guest has unmounted the path.
func (s *sentry) withMountAt(path string, use func(*vfs.Filesystem)) {
	ctx := s.kernel.SupervisorContext()
	root := vfs.RootFromContext(ctx)
	defer root.DecRef(ctx)
	at := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(path)}
	found, err := s.kernel.VFS().GetDentryAt(ctx, auth.CredentialsFromContext(ctx), at, &vfs.GetDentryOptions{})
	if err != nil {
		return
	}
	defer found.DecRef(ctx)
	if found.Dentry() == found.Mount().Root() {
		use(found.Mount().Filesystem())
	}
}

// useCPUs sets how many threads of the sentry, and of each stub, run at once.
func (s *sentry) useCPUs(cpus int) {
	if cpus == s.cpus {
		return
	}
	s.cpus = cpus
	systrap.SetCPUs(cpus)
	gomaxprocs.SetBase(cpus)
}
