package cgroup

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start starts a process that is in the given groups from its first instruction.
//
// Moving a process afterwards would also take a lock that waits for an RCU grace
// period, which is ten milliseconds or more. v2 can clone into a group. On v1 a
// thread may move itself without that lock, and its child inherits its groups.
func Start(dirs []string, program string, argv []string, attributes *syscall.ProcAttr) (pid int, err error) {
	return StartAfter(func() error { return nil }, dirs, program, argv, attributes)
}

// StartAfter is Start, but first runs prepare on the thread that the process is started from. That thread ends afterwards.
func StartAfter(prepare func() error, dirs []string, program string, argv []string, attributes *syscall.ProcAttr) (pid int, err error) {
	onDisposableThread(func() {
		err = prepare()
		if err == nil {
			pid, err = startFromThisThread(dirs, program, argv, attributes)
		}
	})
	return pid, err
}

// startFromThisThread leaves the calling thread in those of the groups that are of v1.
func startFromThisThread(dirs []string, program string, argv []string, attributes *syscall.ProcAttr) (pid int, err error) {
	for _, dir := range dirs {
		var info unix.Statfs_t
		if err := unix.Statfs(dir, &info); err != nil {
			return 0, err
		}
		if info.Type != unix.CGROUP2_SUPER_MAGIC {
			if err := writeFile(dir+"/tasks", "0"); err != nil {
				return 0, err
			}
			continue
		}
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		attributes.Sys.CgroupFD = fd
		attributes.Sys.UseCgroupFD = true
	}
	return syscall.ForkExec(program, argv, attributes)
}

// onDisposableThread runs f on a thread that ends afterwards.
func onDisposableThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread cannot end. While it is held here, the next try gets another.
		onDisposableThread(f)
		runtime.UnlockOSThread()
	}()
	<-done
}
