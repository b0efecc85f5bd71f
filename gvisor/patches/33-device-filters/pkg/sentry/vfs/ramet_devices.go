package vfs

import "gvisor.dev/gvisor/pkg/context"

// deviceUser is a kernel.Task.
type deviceUser interface {
	CheckDeviceOpen(kind DeviceKind, major, minor, flags uint32) error
}

func checkDeviceOpen(ctx context.Context, device devTuple, flags uint32) error {
	task, ok := ctx.(deviceUser)
	if !ok {
		return nil
	}
	return task.CheckDeviceOpen(device.kind, device.major, device.minor, flags)
}
