package backend

import (
	"context"
	"errors"
	"strings"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/host"
)

// hostLimits returns the limits of a machine's cgroup. They are backstops: reaching one ends the sandbox.
// The sentry holds the guest to lower limits of its own, and reports those properly.
func hostLimits(resources sandbox.Resources) cgroup.Limits {
	if resources.Isolation == sandbox.MicroVM {
		const qemuMemory = 384 << 20 // This includes the code that an emulator has translated.
		ram := guestRAM(resources)
		return cgroup.Limits{CPUs: resources.CPUs, MemoryBytes: ram + ram/128 + qemuMemory, Tasks: 200 + resources.CPUs}
	}
	const (
		sentryMemory     = 128 << 20
		memoryPerProcess = 512 << 10 // for its stub's threads and page tables
		memoryPerFile    = 2 << 10   // for each file that is open, watched, or in /dev/shm
	)
	overhead := sentryMemory + int64(resources.MaxProcesses)*memoryPerProcess + int64(resources.MaxFiles())*memoryPerFile
	return cgroup.Limits{
		CPUs:        resources.CPUs,
		MemoryBytes: int64(resources.MemoryMiB)<<20 + overhead,
		Tasks:       4*resources.MaxProcesses + 200 + 8*resources.CPUs,
	}
}

// limitsDuringSave allows for a microVM's new layer, which is a copy of up to all of its RAM.
func limitsDuringSave(resources sandbox.Resources) cgroup.Limits {
	limits := hostLimits(resources)
	if resources.Isolation == sandbox.MicroVM {
		ram := guestRAM(resources)
		limits.MemoryBytes += ram + ram/64
	}
	return limits
}

func guestRAM(resources sandbox.Resources) int64 {
	return int64(protocol.GuestRAM(uint64(resources.MemoryMiB) << 20))
}

func (m *machine) setLimits(limits cgroup.Limits) error {
	return m.group.SetLimits(m.withFrozenMemory(limits))
}

// withFrozenMemory adds room for layers. A layer stays charged to the cgroup that wrote it for as
// long as anyone uses the layer, even once this guest has replaced all of it.
func (m *machine) withFrozenMemory(limits cgroup.Limits) cgroup.Limits {
	// Only files count, since the sentry's heap could otherwise grow with each save.
	frozen := m.group.MemoryInFiles()
	kernelRecords := frozen / 64
	limits.MemoryBytes += frozen + kernelRecords
	return limits
}

func requestWithSizes(op protocol.SentryOp, resources sandbox.Resources) protocol.SentryRequest {
	return protocol.SentryRequest{
		Op:          op,
		CPUs:        resources.CPUs,
		MemoryBytes: uint64(resources.MemoryMiB) << 20,
		DiskBytes:   uint64(resources.DiskMiB) << 20,
		MaxFiles:    uint64(resources.MaxFiles()),
	}
}

func (m *machine) Resize(ctx context.Context, from, to sandbox.Resources) error {
	// The backstop must never be below what the guest is told that it has.
	if to.MemoryMiB > from.MemoryMiB {
		larger := from
		larger.MemoryMiB = to.MemoryMiB
		if err := m.setLimits(hostLimits(larger)); err != nil {
			return err
		}
	}
	_, err := m.call(ctx, requestWithSizes(protocol.OpResize, to))
	if err == nil {
		return m.resizeCgroup(to)
	}
	if need, ok := strings.CutPrefix(err.Error(), protocol.DoesNotFit); ok {
		err = errdefs.New(errdefs.Conflict, "the sandbox does not fit into that size: %.200s", need)
	}
	return errors.Join(err, m.resizeCgroup(from))
}

func (m *machine) resizeCgroup(resources sandbox.Resources) error {
	return m.group.ChangeLimits(m.withFrozenMemory(hostLimits(resources)))
}

func (m *machine) LimitDisk(ctx context.Context, floor int64) error {
	_, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpLimitDisk, DiskBytes: uint64(host.DiskReserve + floor)})
	return err
}
