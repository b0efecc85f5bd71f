package vmm

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/protocol"
	"ramet/internal/gateway/nic"
)

// qemu is one process, and the vmm's ends of its sockets.
type qemu struct {
	process     *os.Process
	memoryBytes uint64
	// ram is the address of the guest's memory in QEMU.
	ram uint64
	qmp
	guest, channel, network *os.File
	fromGuest               *bufio.Reader
	toHost                  *os.File
	// QEMU's devices go out through one file in memory, and come in through another.
	devicesOut, devicesIn *os.File
	outFD, inFD           int
	replaced              atomic.Bool
}

func (q *qemu) ramBytes() uint64 { return protocol.GuestRAM(q.memoryBytes) }

// inheritance collects the descriptors that QEMU is started with.
type inheritance struct {
	files []*os.File
	err   error
}

func (h *inheritance) add(file *os.File) (fd int) {
	h.files = append(h.files, file)
	return len(h.files) - 1
}

func (h *inheritance) socket() (ours *os.File, theirs int) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	h.err = cmp.Or(h.err, err, unix.SetNonblock(ends[0], true))
	return os.NewFile(uintptr(ends[0]), "QEMU"), h.add(os.NewFile(uintptr(ends[1]), "vmm"))
}

func (h *inheritance) memoryFile() (ours *os.File, theirs int) {
	fd, err := unix.MemfdCreate("devices", unix.MFD_CLOEXEC)
	shared, sharedErr := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	h.err = cmp.Or(h.err, err, sharedErr)
	return os.NewFile(uintptr(fd), "devices"), h.add(os.NewFile(uintptr(shared), "devices"))
}

// startQEMU boots a kernel, or with incoming leaves QEMU waiting for a saved one.
func (v *vmm) startQEMU(memoryBytes uint64, incoming bool) (err error) {
	if v.qemu != nil { // A spare of another size.
		v.qemu.replaced.Store(true)
		_ = v.qemu.process.Kill() // If it has ended, so has the vmm.
	}
	q, h := &qemu{memoryBytes: memoryBytes}, new(inheritance)
	defer func() { closeAll(h.files...) }()
	console, _ := h.socket()
	h.files = append(h.files, h.files[0], h.files[0]) // QEMU's own messages go with the guest's.
	arguments := append(v.machine(q.ramBytes(), incoming), v.devices(q, h)...)
	q.devicesOut, q.outFD = h.memoryFile()
	q.devicesIn, q.inFD = h.memoryFile()
	if h.err != nil {
		return h.err
	}
	if q.process, err = os.StartProcess("/usr/bin/qemu-system-x86_64", arguments, &os.ProcAttr{Files: h.files, Env: []string{"MALLOC_ARENA_MAX=1"}}); err != nil {
		return err
	}
	closeAll(h.files...)
	v.qemu = q
	go q.watch(console)
	var address string
	if err := cmp.Or(q.call("qmp_capabilities", nil, nil), q.call("human-monitor-command", object{"command-line": "gpa2hva 0"}, &address)); err != nil {
		return err
	}
	q.ram, err = strconv.ParseUint(strings.TrimSpace(address[strings.LastIndexByte(address, ' ')+1:]), 0, 64)
	return err
}

func (v *vmm) machine(ramBytes uint64, incoming bool) []string {
	accel, cpu := "kvm", "host"
	if v.accel != protocol.KVM {
		accel, cpu = "tcg,thread=multi,tb-size=128", "max,la57=off"
	}
	arguments := strings.Fields(fmt.Sprintf(`ramet-qemu -M microvm,suppress-vmdesc=on,acpi=on,rtc=on,memory-backend=ram,mem-merge=off -accel %s -cpu %s -smp %d
		-object memory-backend-ram,id=ram,size=%d -L /firmware -nodefaults -no-user-config -display none -no-reboot
		-global virtio-mmio.force-legacy=false -global migration.send-configuration=off
		-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny
		-chardev socket,id=console,fd=0 -serial chardev:console`, accel, cpu, v.cpus, ramBytes))
	if incoming {
		return append(arguments, "-S", "-incoming", "defer")
	}
	line := "console=ttyS0 quiet reboot=t panic=-1 oops=panic transparent_hugepage=madvise cgroup_no_v1=all"
	if v.accel != protocol.KVM { // The guest sees the host's counter, and cannot calibrate it.
		line += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable no_timer_check", ticksPerMillisecond())
	}
	return append(arguments, "-kernel", "/vmlinuz", "-initrd", "/initrd", "-append", line)
}

func ticksPerMillisecond() uint64 {
	now := func() (uint64, time.Time) {
		for { // until it is not interrupted between the readings
			if before, count := time.Now(), ticks(); time.Since(before) < 20*time.Microsecond {
				return count, before
			}
		}
	}
	first, began := now()
	time.Sleep(20 * time.Millisecond)
	last, ended := now()
	return (last - first) * uint64(time.Millisecond) / uint64(ended.Sub(began))
}

func (v *vmm) devices(q *qemu, h *inheritance) (arguments []string) {
	add := func(format string, values ...any) {
		arguments = append(arguments, strings.Fields(fmt.Sprintf(format, values...))...)
	}
	monitor, fd := h.socket()
	q.qmp = qmp{socket: monitor, in: bufio.NewReaderSize(monitor, mostLine)}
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
	add(served+"read-only=on"+device, control.ImageDisk, serve(&v.image, nil))
	add(served+"discard=unmap"+device+",write-cache=on", control.OwnDisk, serve(&v.disk, &v.disk))
	for _, name := range []string{control.AgentDisk, control.ToolsDisk} {
		add("-blockdev driver=file,node-name=%s,filename=/%[1]s.erofs,read-only=on,locking=off,drop-cache=off"+device, name)
	}

	add("-device virtio-serial-device,max_ports=4")
	port := func(name string) *os.File {
		socket, fd := h.socket()
		add("-chardev socket,id=%s,fd=%d -device virtserialport,chardev=%[1]s,name=%[1]s", name, fd)
		return socket
	}
	q.guest, q.channel = port(control.ControlPort), port(control.ChannelPort)
	q.fromGuest = bufio.NewReaderSize(q.guest, mostLine)
	go v.carryCalls(port(control.VolumesPort))

	q.network, fd = h.socket()
	add("-netdev socket,id=net,fd=%d -device virtio-net-device,netdev=net,mac=%s,host_mtu=%d,guest_announce=off", fd, net.HardwareAddr(guestMAC[:]), nic.MTU)
	add("-device virtio-balloon-device,free-page-reporting=on") // It gives back what the guest has freed.
	return arguments
}

// watch ends the vmm when QEMU has ended, and says why.
func (q *qemu) watch(console *os.File) {
	const kept = 3000
	var tail []byte
	panicked := false
	for buffer := make([]byte, 4096); ; {
		n, err := console.Read(buffer)
		tail = append(tail[max(0, len(tail)-kept):], buffer[:n]...)
		if panicked = panicked || strings.Contains(string(tail), "Kernel panic"); err != nil {
			break
		}
	}
	state, err := q.process.Wait()
	switch log := string(tail[max(0, len(tail)-kept):]); {
	case q.replaced.Load():
	case err != nil:
		select {} // mapInto has reaped it, and tells.
	case !state.Success():
		die("its QEMU ended with "+state.String(), log)
	case panicked:
		die("its kernel panicked", log)
	default:
		die("it was shut down from inside, or its agent has ended", log)
	}
}

// die ends the vmm, and with its PID namespace QEMU.
func die(cause, log string) {
	fmt.Fprintf(os.Stderr, "%s%s\n%s", protocol.CausePrefix, cause, log)
	os.Exit(1)
}

// lost lets watch speak first if a socket has closed, since it knows why.
func lost(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		time.Sleep(5 * time.Second)
	}
	return err
}

// ask makes a request of the guest's init. The server bounds the wait.
func (q *qemu) ask(request control.Request) (reply control.Reply, err error) {
	request.UnixNano = time.Now().UnixNano()
	if err := json.NewEncoder(q.guest).Encode(request); err != nil {
		return reply, lost(err)
	}
	line, err := q.fromGuest.ReadSlice('\n')
	if err := cmp.Or(lost(err), json.Unmarshal(line, &reply)); err != nil || reply.Error == "" {
		return reply, err
	}
	return reply, errors.New(reply.Error)
}

func (q *qemu) tell(request control.Request) error {
	_, err := q.ask(request)
	return err
}

func (q *qemu) whileStopped(work func() error) error {
	stopErr := q.call("stop", nil, nil)
	return errors.Join(stopErr, work(), q.call("cont", nil, nil))
}

// saveDevices uses a command that was made for Xen, and is the only one that leaves private RAM out.
func (q *qemu) saveDevices() ([]byte, error) {
	if err := q.call("xen-save-devices-state", object{"filename": fmt.Sprint("/proc/self/fd/", q.outFD), "live": false}, nil); err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(q.devicesOut, 0, 64<<20))
}

func (q *qemu) loadDevices(saved io.Reader) error {
	defer q.devicesIn.Close()
	if _, err := io.Copy(io.NewOffsetWriter(q.devicesIn, 0), saved); err != nil {
		return err
	} else if err := q.call("cont", nil, nil); err != nil { // It takes effect once they are loaded.
		return err
	}
	return q.call("migrate-incoming", object{"uri": fmt.Sprint("fd:", q.inFD)}, nil)
}
