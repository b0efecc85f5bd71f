// Package inner is a microVM's own first process. It runs the agent as PID 1 of a namespace, as a sentry would,
// and stays outside of that to do what a sentry does from outside: hold the programs, mount volumes, and measure.
//
// The guest's root can reach it, so the host trusts it with nothing.
package inner

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	}
	if len(os.Args) > 1 && os.Args[1] == enterArgument {
		return enterSandbox()
	}
	if err := setUpKernel(); err != nil {
		return err
	}
	port, err := openPort(control.ControlPort, 0)
	if err != nil {
		return err
	}
	return new(machine).serve(port)
}

func (m *machine) serve(port io.ReadWriter) error {
	in := json.NewDecoder(port)
	out := json.NewEncoder(port)
	for {
		var request control.Request
		if err := in.Decode(&request); err != nil {
			return err
		}
		var reply control.Reply
		if err := m.handle(&request, &reply); err != nil {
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
		if err := refresh(request); err != nil {
			return err
		}
		return m.boot(request.MemoryBytes)
	case control.Freeze:
		err = m.freezer.freeze(m.agent, m.volumes.flush)
		m.volumes.hold()
		return err
	case control.Resume:
		if err := refresh(request); err != nil {
			return err
		}
		return m.freezer.thawAgent()
	case control.Continue:
		m.volumes.release()
		// The programs run again even if the clock cannot be set.
		refreshErr := refresh(request)
		return errors.Join(refreshErr, m.freezer.thaw())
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

// refresh puts the clock forward, and reseeds the kernel's generator so that it differs from those of its copies.
func refresh(request *control.Request) error {
	now := unix.NsecToTimespec(max(request.UnixNano, time.Now().UnixNano()))
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return err
	}
	if request.Entropy == nil {
		return nil
	}
	// This is a struct rand_pool_info: the bits of entropy, the size in bytes, and the bytes.
	size := uint32(len(request.Entropy))
	pool := binary.NativeEndian.AppendUint32(nil, 8*size)
	pool = binary.NativeEndian.AppendUint32(pool, size)
	pool = append(pool, request.Entropy...)
	if err := ioctl(randomDevice, unix.RNDADDENTROPY, unsafe.Pointer(&pool[0])); err != nil {
		return err
	}
	return ioctl(randomDevice, unix.RNDRESEEDCRNG, nil)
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

func measure() (protocol.Used, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(diskDir, &disk); err != nil {
		return protocol.Used{}, err
	}
	memory := numbersIn(sandboxCgroup + "/memory.stat")
	return protocol.Used{
		MemoryBytes: memory["anon"] + memory["shmem"],
		DiskBytes:   (disk.Blocks - disk.Bfree) * blockSize,
		Files:       disk.Files - disk.Ffree,
	}, nil
}
