package vmm

import (
	"bufio"
	"bytes"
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

// childFiles collects the descriptors that QEMU is started with. A caller checks err once, at the end.
type childFiles struct {
	files []*os.File
	err   error
}

func (h *childFiles) add(file *os.File) (fd int) {
	h.files = append(h.files, file)
	return len(h.files) - 1
}

func (h *childFiles) socket() (ours *os.File, theirs int) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return h.fail(err)
	}
	theirs = h.add(os.NewFile(uintptr(ends[1]), "vmm"))
	if err := unix.SetNonblock(ends[0], true); err != nil {
		h.err = err
	}
	return os.NewFile(uintptr(ends[0]), "QEMU"), theirs
}

func (h *childFiles) memoryFile() (ours *os.File, theirs int) {
	fd, err := unix.MemfdCreate("devices", unix.MFD_CLOEXEC)
	if err != nil {
		return h.fail(err)
	}
	shared, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		_ = unix.Close(fd)
		return h.fail(err)
	}
	return os.NewFile(uintptr(fd), "devices"), h.add(os.NewFile(uintptr(shared), "devices"))
}

// fail returns a nil file, whose methods all return an error.
func (h *childFiles) fail(err error) (ours *os.File, theirs int) {
	h.err = err
	return nil, h.add(nil)
}

// purpose says whether a new QEMU boots a kernel, or waits for a saved one.
type purpose int

const (
	toBoot purpose = iota
	toRestore
)

// startQEMU replaces the QEMU that was prestarted, if there is one.
func (v *vmm) startQEMU(memoryBytes uint64, purpose purpose) (err error) {
	if v.qemu != nil {
		v.qemu.replaced.Store(true)
		_ = v.qemu.process.Kill() // If it has ended, so has the vmm.
	}
	q := &qemu{memoryBytes: memoryBytes}
	h := new(childFiles)
	defer func() { closeAll(h.files...) }()
	console, _ := h.socket()
	// QEMU's own output and errors go with the guest's console.
	h.add(h.files[0])
	h.add(h.files[0])
	arguments := append(v.machine(q.ramBytes(), purpose), v.devices(q, h)...)
	q.devicesOut, q.outFD = h.memoryFile()
	q.devicesIn, q.inFD = h.memoryFile()
	if h.err != nil {
		return h.err
	}
	q.process, err = os.StartProcess("/usr/bin/qemu-system-x86_64", arguments, &os.ProcAttr{Files: h.files, Env: []string{"MALLOC_ARENA_MAX=1"}})
	if err != nil {
		return err
	}
	// The vmm must not keep QEMU's ends open, or it would not see QEMU end.
	closeAll(h.files...)
	v.qemu = q
	go q.watch(console)
	if err := q.call("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	q.ram, err = q.findRAM()
	return err
}

// findRAM asks for the host's address of the guest's address 0, which is the last word of the answer.
func (q *qemu) findRAM() (uint64, error) {
	var answer string
	if err := q.call("human-monitor-command", object{"command-line": "gpa2hva 0"}, &answer); err != nil {
		return 0, err
	}
	lastWord := answer[strings.LastIndexByte(answer, ' ')+1:]
	return strconv.ParseUint(strings.TrimSpace(lastWord), 0, 64)
}

// watch ends the vmm when QEMU has ended, and says why.
func (q *qemu) watch(console *os.File) {
	log, panicked := readConsole(console)
	state, err := q.process.Wait()
	switch {
	case q.replaced.Load():
		return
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

// readConsole reads to the end. It returns the last of the output, and whether any of it told of a panic.
func readConsole(console io.Reader) (log string, panicked bool) {
	const kept = 3000
	var tail []byte
	buffer := make([]byte, 4096)
	for {
		n, err := console.Read(buffer)
		tail = append(tail, buffer[:n]...)
		if bytes.Contains(tail, []byte("Kernel panic")) {
			panicked = true
		}
		tail = tail[max(0, len(tail)-kept):]
		if err != nil {
			return string(tail), panicked
		}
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
	if err != nil {
		return reply, lost(err)
	}
	if err := json.Unmarshal(line, &reply); err != nil {
		return reply, err
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

func (q *qemu) tell(request control.Request) error {
	_, err := q.ask(request)
	return err
}

// whileStopped runs work even if QEMU did not stop, since work takes over some files.
func (q *qemu) whileStopped(work func() error) error {
	stopErr := q.call("stop", nil, nil)
	workErr := work()
	continueErr := q.call("cont", nil, nil)
	return errors.Join(stopErr, workErr, continueErr)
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
	}
	// This takes effect once the devices are loaded.
	if err := q.call("cont", nil, nil); err != nil {
		return err
	}
	return q.call("migrate-incoming", object{"uri": fmt.Sprint("fd:", q.inFD)}, nil)
}
