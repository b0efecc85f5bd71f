package systrap

import (
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/arch"
)

// hostCall is a system call as the stub's seccomp_loop reads it. The first of a
// list lies where syscallSentryMessage has its one call, and the others follow.
type hostCall struct {
	sysno uint64
	args  [6]uint64
}

// longestCallList fits the smallest page.
const longestCallList = 72

// These are arguments of the call with which the stub waits for its next list.
const (
	reportedResult = 0
	reportedList   = 1
)

// runAll makes the calls in order, and stops at the first that fails.
func (t *syscallThread) runAll(calls []hostCall) error {
	if t.seccompNotify.Load() < 0 {
		return t.runSingly(calls)
	}
	for len(calls) > 0 {
		list := unsafe.Slice((*hostCall)(unsafe.Pointer(&t.sentryMessage.sysno)), longestCallList)
		count := copy(list, calls)
		calls = calls[count:]
		if err := t.runList(count); err != nil {
			return err
		}
	}
	return nil
}

// runList takes its result from the stub's register, as the host reports that. A guest could change one in memory.
func (t *syscallThread) runList(count int) error {
	if t.subproc.dead.Load() {
		return errDeadSubprocess
	}
	t.sentryMessage.furtherCalls = uint32(count - 1)
	defer func() { t.sentryMessage.furtherCalls = 0 }()
	t.sentryMessage.state++
	// A freezer can make the stub miss its answer and report again, with the number of the list before.
	for {
		if t.notifySeccompThread() != nil || t.waitForSeccompNotify() != nil {
			return errDeadSubprocess
		}
		if uint32(t.lastReport[reportedList]) == t.sentryMessage.state {
			break
		}
	}
	if errno := -t.lastReport[reportedResult]; errno > 0 && errno <= maxErrno {
		return unix.Errno(errno)
	}
	return nil
}

// runSingly is for a host without seccomp listeners.
func (t *syscallThread) runSingly(calls []hostCall) error {
	for _, call := range calls {
		var args [6]arch.SyscallArgument
		for i, arg := range call.args {
			args[i].Value = uintptr(arg)
		}
		if _, err := t.syscall(uintptr(call.sysno), args[:]...); err != nil {
			return err
		}
	}
	return nil
}
