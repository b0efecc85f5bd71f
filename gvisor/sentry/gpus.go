package main

import (
	"fmt"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/abi/nvgpu"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy/nvconf"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/dev"

	"ramet/internal/backend/protocol"
)

// registerGPUs returns the guest's devices with their numbers. It must come before /proc is mounted.
func (m *mounter) registerGPUs() (map[string][2]uint32, error) {
	if m.gpus == nil {
		return nil, nil
	}
	nvproxy.Init()
	version, err := nvconf.DriverVersionFrom(m.gpus.DriverVersion)
	if err != nil {
		return nil, err
	}
	info, err := nvproxy.Register(m.kernel.VFS(), &nvproxy.Options{
		DriverVersion: version, DriverCaps: nvconf.DefaultDriverCaps, HostSettings: &nvconf.HostSettings{ProcDriverNvidiaParams: m.gpus.DriverParameters},
	})
	if err != nil {
		return nil, fmt.Errorf("%s%w; gVisor supports %v", protocol.BadDriver, err, nvproxy.SupportedDrivers())
	}
	devices := map[string][2]uint32{
		"nvidiactl":  {nvgpu.NV_MAJOR_DEVICE_NUMBER, nvgpu.NV_MINOR_DEVICE_NUMBER_CONTROL_DEVICE},
		"nvidia-uvm": {info.UVMDevMajor, nvgpu.NVIDIA_UVM_PRIMARY_MINOR_NUMBER},
	}
	for _, minor := range m.gpus.Minors {
		devices[fmt.Sprint("nvidia", minor)] = [2]uint32{nvgpu.NV_MAJOR_DEVICE_NUMBER, uint32(minor)}
	}
	return devices, nil
}

// addGPUs makes the devices, and mounts the libraries. A device that the guest makes itself leads to nothing in the jail.
func (m *mounter) addGPUs(devices map[string][2]uint32) error {
	if m.gpus == nil {
		return nil
	}
	files := m.kernel.VFS()
	for name, number := range devices {
		if err := dev.CreateDeviceFile(m.ctx, files, m.creds, m.root, "/dev/"+name, number[0], number[1], linux.S_IFCHR|0o666, nil, nil); err != nil {
			return err
		}
	}
	driver, err := m.mountImage(m.driverImage, checkpoint.ResourceID{ContainerName: guestName, Path: "driver"})
	if err != nil {
		return err
	}
	defer driver.DecRef(m.ctx)
	if err := files.MakeSyntheticMountpoint(m.ctx, protocol.DriverDir, m.root, m.creds); err != nil {
		return err
	}
	return files.ConnectMountAt(m.ctx, m.creds, driver, m.at(protocol.DriverDir))
}
