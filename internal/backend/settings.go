package backend

import (
	"context"
	"errors"
	"strings"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/errdefs"
)

func (m *machine) limitFor(shape sandbox.Resources) error { return m.limitTo(hostLimits(shape)) }

// makeRoomToSave allows for a microVM's new layer, a copy of up to all of its RAM.
func (m *machine) makeRoomToSave(shape sandbox.Resources) error {
	limits := hostLimits(shape)
	if shape.Isolation == sandbox.MicroVM {
		ram := int64(protocol.GuestRAM(uint64(shape.MemoryMiB) << 20))
		limits.MemoryBytes += ram + ram/64
	}
	return m.limitTo(limits)
}

// limitTo allows for what is frozen. That stays charged to this cgroup for as
// long as anyone uses it, even once this guest has replaced it all.
func (m *machine) limitTo(limits cgroup.Limits) error {
	files := m.group.MemoryInFiles()       // and not the sentry's heap, which could otherwise grow with each save
	limits.MemoryBytes += files + files/64 // The kernel has its own records of their pages.
	return m.group.SetLimits(limits)
}

func sized(op protocol.SentryOp, shape sandbox.Resources) protocol.SentryRequest {
	return protocol.SentryRequest{Op: op, MemoryBytes: uint64(shape.MemoryMiB) << 20, DiskBytes: uint64(shape.DiskMiB) << 20, MaxFiles: uint64(shape.MaxFiles())}
}

func (m *machine) Resize(ctx context.Context, from, to sandbox.Resources) error {
	roomy := from // The backstop must never be below what the guest is told that it has.
	roomy.MemoryMiB = max(from.MemoryMiB, to.MemoryMiB)
	if err := m.limitFor(roomy); err != nil {
		return err
	}
	request := sized(protocol.OpResize, to)
	request.CPUs = to.CPUs
	_, _, err := m.call(ctx, request)
	if err != nil {
		if need, tooSmall := strings.CutPrefix(err.Error(), protocol.DoesNotFit); tooSmall {
			err = errdefs.New(errdefs.Conflict, "the sandbox does not fit into that size: %.200s", need)
		}
		to = from
	}
	return errors.Join(explainOldRuntime(err), m.limitFor(to), m.group.SetCPUs(to.CPUs))
}

func (m *machine) Mount(ctx context.Context, mounts []sandbox.Mount, socket int) error {
	request := protocol.SentryRequest{Op: protocol.OpMount}
	for _, mount := range mounts {
		request.Mounts = append(request.Mounts, protocol.Mount{Key: mount.Key(), Path: mount.Path, ReadOnly: mount.ReadOnly})
	}
	var fds []int
	if socket >= 0 {
		fds = append(fds, socket)
	}
	_, _, err := m.call(ctx, request, fds...)
	if err != nil && strings.HasPrefix(err.Error(), "/") {
		return errdefs.Field("mounts", "%.500v", err)
	}
	return explainOldRuntime(err)
}

func (m *machine) Measure(ctx context.Context) (sandbox.Contents, error) {
	reply, _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpMeasure})
	const most = 1 << 50
	used := reply.Used
	contents := sandbox.Contents{
		MemoryBytes: int64(min(used.MemoryBytes, most)),
		DiskBytes:   int64(min(used.DiskBytes, most)),
		Files:       int64(min(used.Files, most)),
		Activity:    used.Activity,
		DiskStamp:   used.DiskStamp,
		DiskWritten: used.DiskWritten,
	}
	return contents, explainOldRuntime(err)
}

func explainOldRuntime(err error) error {
	if err != nil && strings.HasPrefix(err.Error(), "unknown request") {
		return errdefs.New(errdefs.Conflict, "the sandbox runs on an older runtime that cannot do this; resume it with its files only")
	}
	return err
}
