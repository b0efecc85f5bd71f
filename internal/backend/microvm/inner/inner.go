// Package inner is a microVM's own first process. It runs the agent as PID 1 of a namespace, as a sentry would,
// and stays outside of that to do what a sentry does from outside: hold the programs, mount volumes, and measure.
//
// The guest's root can reach it, so the host trusts it with nothing.
package inner

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/protocol"
)

// Where things lie in its own root, which is the initramfs.
const (
	diskDir  = "/disk"
	upperDir = diskDir + "/upper"
	rootDir  = "/sandbox"
	// sandboxCgroup is the root of the cgroups that the sandbox sees.
	sandboxCgroup = "/sys/fs/cgroup/sandbox"
)

type machine struct {
	agent   *os.Process
	freezer freezer
	volumes volumes
}

// Run returns only if the machine cannot go on.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this runs only as the first process of a microVM")
	} else if len(os.Args) > 1 && os.Args[1] == enterArgument {
		return enterSandbox()
	} else if err := setUpKernel(); err != nil {
		return err
	}
	port, err := openPort(control.ControlPort, 0)
	if err != nil {
		return err
	}
	m := new(machine)
	for in, out := json.NewDecoder(port), json.NewEncoder(port); ; {
		var request control.Request
		var reply control.Reply
		if err := in.Decode(&request); err != nil {
			return err
		} else if err := m.handle(&request, &reply); err != nil {
			reply.Error = fmt.Sprintf("%.2000s", err)
		}
		if err := out.Encode(reply); err != nil {
			return err
		}
	}
}

func (m *machine) handle(request *control.Request, reply *control.Reply) (err error) {
	switch request.Op {
	case control.Boot:
		return cmp.Or(refresh(request), m.boot(request.MemoryBytes))
	case control.Freeze:
		err = m.freezer.hold(m.agent, m.volumes.flush)
		m.volumes.hold()
		return err
	case control.Wake:
		return cmp.Or(refresh(request), m.freezer.releaseAgent())
	case control.Continue:
		m.volumes.release()
		return errors.Join(refresh(request), m.freezer.release())
	case control.Mount:
		m.volumes.release()
		return m.volumes.arrange(m.agent, request.Mounts)
	case control.Grow:
		return grow(request.DiskBytes)
	case control.Measure:
		reply.Used, err = measure()
		return err
	case control.List:
		return list()
	case control.Scrub:
		return scrub()
	}
	return fmt.Errorf("unknown request %q", request.Op)
}

// refresh puts the clock forward, and has the kernel's generator leave the way that its copies go.
func refresh(request *control.Request) error {
	err := unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(max(request.UnixNano, time.Now().UnixNano()))))
	if err != nil || request.Entropy == nil {
		return err
	}
	size := uint32(len(request.Entropy))
	pool := append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, 8*size), size), request.Entropy...)
	return cmp.Or(ioctl(generator, unix.RNDADDENTROPY, unsafe.Pointer(&pool[0])), ioctl(generator, unix.RNDRESEEDCRNG, nil))
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(argument)); errno != 0 {
		return &os.PathError{Op: "ioctl", Path: file.Name(), Err: errno}
	}
	return nil
}

func grow(bytes uint64) error {
	disk, err := os.Open(diskDir)
	if err != nil {
		return err
	}
	defer disk.Close()
	const resizeExt4 = 0x40086610
	return ioctl(disk, resizeExt4, unsafe.Pointer(new(bytes/blockSize)))
}

func measure() (used protocol.Used, err error) {
	memory := numbersIn(sandboxCgroup + "/memory.stat")
	var disk unix.Statfs_t
	err = unix.Statfs(diskDir, &disk)
	return protocol.Used{MemoryBytes: memory["anon"] + memory["shmem"], DiskBytes: (disk.Blocks - disk.Bfree) * blockSize, Files: disk.Files - disk.Ffree}, err
}
