package agent

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// waitForChild is wait4(2) for any child. The runtime takes an ordinary system
// call to be short, and lets no other goroutine run on the agent's one processor
// until its monitor has noticed otherwise. This one says at once that it blocks.
func waitForChild() (pid int, status unix.WaitStatus, errno syscall.Errno) {
	runtime.Gosched() // What is ready to run is quicker on this thread than on one that must be woken.
	result := new(unix.WaitStatus)
	var pin runtime.Pinner
	pin.Pin(result)
	defer pin.Unpin()
	child, errno := blockingWait(uintptr(unsafe.Pointer(result)))
	return int(child), *result, errno
}

//go:nosplit
//go:norace
func blockingWait(status uintptr) (uintptr, syscall.Errno) {
	const anyChild = ^uintptr(0)
	entersyscallblock()
	pid, _, errno := syscall.RawSyscall6(unix.SYS_WAIT4, anyChild, status, unix.WUNTRACED|unix.WALL, 0, 0, 0)
	exitsyscall()
	return pid, errno
}

// The runtime promises to keep these two.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
