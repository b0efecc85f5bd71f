package vmm

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/protocol"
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
