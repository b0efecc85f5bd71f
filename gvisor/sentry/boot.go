package main

import (
	"fmt"
	"os"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/fd"
	"gvisor.dev/gvisor/pkg/sentry/fdimport"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/cgroup2fs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/host"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/loader"
	_ "gvisor.dev/gvisor/pkg/sentry/syscalls/linux" // the system call table
	sentrytime "gvisor.dev/gvisor/pkg/sentry/time"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/backend/protocol"
	"ramet/internal/guest"
)

// guestName stands in for gVisor's container name and id. It is the same
// everywhere, so a saved state names no sandbox.
const guestName = "guest"

// boot makes a new kernel, and starts the agent on it as PID 1.
func (s *sentry) boot(request *protocol.SentryRequest, fds []int) error {
	s.useCPUs(request.CPUs)
	if err := s.takeStorage(request, fds); err != nil {
		return fmt.Errorf("storage: %w", err)
	}
	s.link = newVirtualLink(fds[protocol.FileNIC])
	if err := s.initKernel(); err != nil {
		return fmt.Errorf("kernel: %w", err)
	}
	k := s.kernel
	rlimits, err := guestLimits()
	if err != nil {
		return err
	}
	agent := kernel.CreateProcessArgs{
		Argv:                 []string{"ramet-guest"},
		WorkingDirectory:     "/",
		Credentials:          auth.NewRootCredentials(k.RootUserNamespace()),
		Umask:                0o022,
		Limits:               rlimits,
		MaxSymlinkTraversals: linux.MaxSymlinkTraversals,
		UTSNamespace:         k.RootUTSNamespace(),
		IPCNamespace:         k.RootIPCNamespace(),
		PIDNamespace:         k.RootPIDNamespace(),
		ContainerID:          guestName,
		FDTable:              k.NewFDTable(),
	}
	ctx := agent.NewContext(k)
	defer agent.FDTable.DecRef(ctx)
	if err := importFiles(ctx, k, agent.FDTable, fds); err != nil {
		return fmt.Errorf("channel: %w", err)
	}
	if err := addImageFailuresFD(ctx, k, agent.FDTable); err != nil {
		return fmt.Errorf("image failures: %w", err)
	}
	mounts := &mounter{ctx: ctx, kernel: k, creds: agent.Credentials, disk: s.disk, gpus: request.GPUs, driverImage: s.driverImage}
	if agent.MountNamespace, err = mounts.mountAll(request, fds); err != nil {
		return fmt.Errorf("mounts: %w", err)
	}
	if agent.File, err = mounts.openAgent(fds[protocol.FileAgentImage]); err != nil {
		return fmt.Errorf("agent image: %w", err)
	}
	defer agent.File.DecRef(ctx)
	if _, _, err := k.CreateProcess(agent); err != nil {
		return fmt.Errorf("agent: %w", err)
	}
	return s.start()
}

func (s *sentry) initKernel() error {
	k := s.kernel
	vdso, err := loader.PrepareVDSO(k.MemoryFile())
	if err != nil {
		return err
	}
	vdsoParams := kernel.NewVDSOParamPage(k.MemoryFile(), vdso.ParamsFileRange())
	clock := kernel.NewTimekeeper()
	clock.SetClocks(sentrytime.NewCalibratedClocks(false), vdsoParams)
	users := auth.NewRootUserNamespace()
	network, err := newNetwork(k, clock, users, s.link)
	if err != nil {
		return err
	}
	err = k.Init(kernel.InitKernelArgs{
		FeatureSet:           cpuid.HostFeatureSet().UnsetFSGSBASE().Fixed(), // Systrap uses GS itself.
		Timekeeper:           clock,
		RootUserNamespace:    users,
		RootNetworkNamespace: network,
		ApplicationCores:     uint(s.cpus),
		Vdso:                 vdso,
		VdsoParams:           vdsoParams,
		RootUTSNamespace:     kernel.NewUTSNamespace("ramet", "", users),
		RootIPCNamespace:     kernel.NewIPCNamespace(users),
		RootPIDNamespace:     kernel.NewRootPIDNamespace(users),
		MaxFDLimit:           kernel.MaxFdLimit,
		Cgroup2FSInit:        cgroup2fs.NewFilesystem,
		SignalUnkillable:     kernel.SignalUnkillableLinux, // `sudo kill -9 1` spares the agent.
	})
	if err != nil {
		return err
	}
	k.RegisterContainerName(guestName, guestName)
	return nil
}

func guestLimits() (*limits.LimitSet, error) {
	set, err := limits.NewLinuxDistroLimitSet()
	if err != nil {
		return nil, err
	}
	// Guest descriptors cost the sentry memory, and the host nothing.
	set.SetUnchecked(limits.NumberOfFiles, limits.Limit{Cur: 65536, Max: 65536})
	// This is Linux's default since 5.16. A lock pins nothing on the host.
	set.SetUnchecked(limits.MemoryLocked, limits.Limit{Cur: 8 << 20, Max: 8 << 20})
	set.SetUnchecked(limits.SignalsPending, limits.Limit{Cur: kernel.MaxPendingSignals, Max: kernel.MaxPendingSignals})
	return set, nil
}

// guestFiles maps the agent's first descriptors to the host's: the channel's
// two pipes, and the log.
func guestFiles(fds []int) map[int]int {
	return map[int]int{guest.ChannelInFD: fds[protocol.FileChannelIn], guest.ChannelOutFD: fds[protocol.FileChannelOut], 2: logFD}
}

var logFD = int(os.Stderr.Fd())

func importFiles(ctx context.Context, k *kernel.Kernel, table *kernel.FDTable, fds []int) error {
	hostFS, err := host.NewFilesystem(k.VFS())
	if err != nil {
		return err
	}
	defer hostFS.DecRef(ctx)
	k.SetHostMount(k.VFS().NewDisconnectedMount(hostFS, nil, &vfs.MountOptions{Internal: true}))
	files := make(map[int]*fd.FD)
	for guestFD, hostFD := range guestFiles(fds) {
		files[guestFD] = fd.New(hostFD)
	}
	_, err = fdimport.Import(ctx, table, files, fdimport.ImportOptions{Restorable: true, ContainerName: guestName})
	return err
}
