package vmm

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/protocol"
	"ramet/internal/network/gateway/nic"
)

// machine returns QEMU's arguments for all but the devices.
func (v *vmm) machine(ramBytes uint64, purpose purpose) []string {
	accel := "kvm"
	cpu := "host"
	if v.accel != protocol.KVM {
		accel = "tcg,thread=multi,tb-size=128"
		cpu = "max,la57=off"
	}
	arguments := strings.Fields(fmt.Sprintf(`ramet-qemu -M microvm,suppress-vmdesc=on,acpi=on,rtc=on,memory-backend=ram,mem-merge=off -accel %s -cpu %s -smp %d
		-object memory-backend-ram,id=ram,size=%d -L /firmware -nodefaults -no-user-config -display none -no-reboot
		-global virtio-mmio.force-legacy=false -global migration.send-configuration=off
		-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny
		-chardev socket,id=console,fd=0 -serial chardev:console`, accel, cpu, v.cpus, ramBytes))
	if purpose == toRestore {
		return append(arguments, "-S", "-incoming", "defer")
	}
	line := "console=ttyS0 quiet reboot=t panic=-1 oops=panic transparent_hugepage=madvise cgroup_no_v1=all"
	if v.accel != protocol.KVM {
		// The guest sees the host's counter, and cannot calibrate it.
		line += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable no_timer_check", ticksPerMillisecond())
	}
	return append(arguments, "-kernel", "/vmlinuz", "-initrd", "/initrd", "-append", line)
}

func ticksPerMillisecond() uint64 {
	first, began := ticksAndTime()
	time.Sleep(20 * time.Millisecond)
	last, ended := ticksAndTime()
	return (last - first) * uint64(time.Millisecond) / uint64(ended.Sub(began))
}

// ticksAndTime tries until it is not interrupted between the two readings.
func ticksAndTime() (uint64, time.Time) {
	for {
		now := time.Now()
		count := ticks()
		if time.Since(now) < 20*time.Microsecond {
			return count, now
		}
	}
}

func (v *vmm) devices(q *qemu, h *childFiles) (arguments []string) {
	add := func(format string, values ...any) {
		arguments = append(arguments, strings.Fields(fmt.Sprintf(format, values...))...)
	}
	monitor, fd := h.socket()
	q.qmp = qmp{socket: monitor, in: bufio.NewReaderSize(monitor, maxLine)}
	add("-chardev socket,id=qmp,fd=%d -mon chardev=qmp,mode=control", fd)

	const device = " -device virtio-blk-device,drive=%[1]s,serial=%[1]s,logical_block_size=4096,physical_block_size=4096,num-queues=1,werror=report"
	const served = "-blockdev driver=nbd,node-name=%s,server.type=fd,server.str=%d,"
	serve := func(readable io.ReaderAt, writable *disk) (fd int) {
		socket, fd := h.socket()
		go func() {
			defer socket.Close()
			serveNBD(socket, readable, writable)
		}()
		return fd
	}
	failures, failuresFD := h.socket()
	add(served+"read-only=on"+device, control.ImageDisk, serve(reportingDisk{&v.image, &imageFailures{port: failures}}, nil))
	add(served+"discard=unmap"+device+",write-cache=on", control.OwnDisk, serve(&v.disk, &v.disk))
	for _, name := range []string{control.AgentDisk, control.ToolsDisk} {
		add("-blockdev driver=file,node-name=%s,filename=/%[1]s.erofs,read-only=on,locking=off,drop-cache=off"+device, name)
	}

	add("-device virtio-serial-device,max_ports=5")
	const serialPort = "-chardev socket,id=%s,fd=%d -device virtserialport,chardev=%[1]s,name=%[1]s"
	port := func(name string) *os.File {
		socket, fd := h.socket()
		add(serialPort, name, fd)
		return socket
	}
	q.guest, q.channel = port(control.ControlPort), port(control.ChannelPort)
	q.fromGuest = bufio.NewReaderSize(q.guest, maxLine)
	go v.carryCalls(port(control.VolumesPort))
	add(serialPort, control.ImageFailuresPort, failuresFD)

	q.network, fd = h.socket()
	add("-netdev socket,id=net,fd=%d -device virtio-net-device,netdev=net,mac=%s,host_mtu=%d,guest_announce=off", fd, net.HardwareAddr(guestMAC[:]), nic.MTU)
	add("-device virtio-balloon-device,free-page-reporting=on") // It gives back what the guest has freed.
	return arguments
}
