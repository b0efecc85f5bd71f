package kernel

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/ebpf"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// deviceFilter is a Cgroup2.
type deviceFilter interface {
	AllowsDevice(ebpf.DeviceRequest) bool
}

// CheckDeviceOpen returns EPERM if t's cgroup forbids opening a device with some flags.
func (t *Task) CheckDeviceOpen(kind vfs.DeviceKind, major, minor, flags uint32) error {
	access := uint32(ebpf.DeviceChar)
	if kind == vfs.BlockDevice {
		access = ebpf.DeviceBlock
	}
	if vfs.MayReadFileWithOpenFlags(flags) {
		access |= ebpf.AccessRead
	}
	if vfs.MayWriteFileWithOpenFlags(flags) {
		access |= ebpf.AccessWrite
	}
	return t.checkDevice(ebpf.DeviceRequest{access, major, minor})
}

// CheckDeviceMknod returns EPERM if t's cgroup forbids making a node.
func (t *Task) CheckDeviceMknod(node *vfs.MknodOptions) error {
	isWhiteout := node.DevMajor == 0 && node.DevMinor == 0
	switch {
	case node.Mode.FileType() == linux.S_IFBLK:
		return t.checkDevice(ebpf.DeviceRequest{ebpf.DeviceBlock | ebpf.AccessMknod, node.DevMajor, node.DevMinor})
	case node.Mode.FileType() == linux.S_IFCHR && !isWhiteout:
		return t.checkDevice(ebpf.DeviceRequest{ebpf.DeviceChar | ebpf.AccessMknod, node.DevMajor, node.DevMinor})
	}
	return nil
}

func (t *Task) checkDevice(request ebpf.DeviceRequest) error {
	cgroup, ok := t.Cgroup2().(deviceFilter)
	if ok && !cgroup.AllowsDevice(request) {
		return linuxerr.EPERM
	}
	return nil
}
