package test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A step is a system call with which the server changes its files, its cgroups or a sentry.
type step struct {
	name string
	// takesDisk is set if a full disk could make it fail.
	takesDisk bool
}

// harm is what to do to the server.
type harm string

const (
	kill    harm = "kill"
	noSpace harm = "no-space"
)

// trace harms the server's process from one of its steps on. The result ends
// that, and returns the step's name if it was reached.
func (s *testServer) trace(harmed harm, target int) (stop func() string) {
	// A process of its own, since os/exec would take its stops for the server's exit.
	command := exec.Command("/proc/self/exe")
	command.Env = append(os.Environ(), fmt.Sprintln("RAMET_TEST_TRACE=", s.process.Process.Pid, s.dataDir, harmed, target))
	input, err := command.StdinPipe()
	must(s.t, err)
	pipe, err := command.StdoutPipe()
	must(s.t, err)
	must(s.t, command.Start())
	output := bufio.NewReader(pipe)
	attached, _ := output.ReadString('\n')
	equal(s.t, attached, "attached\n")
	return func() string {
		_ = input.Close()
		reached, _ := io.ReadAll(output)
		must(s.t, command.Wait())
		return string(reached)
	}
}

func init() {
	var t tracer
	if _, err := fmt.Sscan(os.Getenv("RAMET_TEST_TRACE"), &t.pid, &t.dataDir, &t.harm, &t.target); err == nil {
		t.run()
		os.Exit(0)
	}
}

type tracer struct {
	pid, target int
	dataDir     string
	harm        harm
	steps       []string
}

func (t *tracer) run() {
	for _, dir := range glob(fmt.Sprintf("/proc/%d/task/*", t.pid)) {
		_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(pidOf(dir)), 0, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE, 0, 0)
		if errno == 0 {
			_ = unix.PtraceInterrupt(pidOf(dir)) // It may have ended.
		} else if pidOf(dir) == t.pid {
			fmt.Println(errno)
			return
		}
	}
	fmt.Println("attached")
	// Each thread is let go from a stop, so that none is left in a call that was skipped, or with a trap.
	var stopping atomic.Bool
	go func() {
		_, _ = io.ReadAll(os.Stdin)
		stopping.Store(true)
	}()
	failing, interrupted := map[int]bool{}, false
	for {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOHANG, nil)
		if err == unix.ECHILD {
			return
		}
		if stopping.Load() && !interrupted {
			interrupted = true
			for _, dir := range glob(fmt.Sprintf("/proc/%d/task/*", t.pid)) {
				_ = unix.PtraceInterrupt(pidOf(dir))
			}
		}
		if tid <= 0 || !status.Stopped() {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
			continue
		}
		signal := 0
		if status.StopSignal() == unix.SIGTRAP|0x80 {
			failing[tid] = t.atSystemCall(tid, failing[tid])
		} else if status>>16 == 0 {
			signal = int(status.StopSignal())
		}
		if interrupted && !failing[tid] {
			_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(signal), 0, 0)
		} else {
			_ = unix.PtraceSyscall(tid, signal)
		}
	}
}

// atSystemCall reports whether the call has been skipped, and must be given its error on the way out.
func (t *tracer) atSystemCall(tid int, skipped bool) bool {
	var r unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &r) != nil {
		return false
	}
	negative := func(errno unix.Errno) uint64 { return -uint64(errno) }
	if skipped {
		r.Rax = negative(unix.ENOSPC)
		_ = unix.PtraceSetRegs(tid, &r)
		return false
	}
	next, ok := t.stepOf(tid, &r)
	if entering := r.Rax == negative(unix.ENOSYS); !ok || !entering || (t.harm == noSpace && !next.takesDisk) {
		return false
	}
	if len(t.steps) <= t.target {
		if t.steps = slices.Compact(append(t.steps, next.name)); len(t.steps) <= t.target {
			return false
		}
		fmt.Print(strings.ReplaceAll(next.name, t.dataDir, ""))
	}
	if t.harm == kill {
		_ = unix.Kill(t.pid, unix.SIGKILL)
		return false
	}
	r.Orig_rax = ^uint64(0)
	return unix.PtraceSetRegs(tid, &r) == nil
}

func (t *tracer) stepOf(tid int, r *unix.PtraceRegs) (step, bool) {
	text := func(address uint64) string {
		buffer := make([]byte, 256)
		n, _ := unix.PtracePeekData(tid, uintptr(address), buffer)
		name, _, _ := bytes.Cut(buffer[:n], []byte{0})
		return string(name)
	}
	file := func() string {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", t.pid, r.Rdi))
		return name
	}
	writing := func(verb, name string) (step, bool) {
		return step{verb + " " + name, strings.HasPrefix(name, t.dataDir)}, true
	}
	switch r.Orig_rax {
	case unix.SYS_MKDIRAT:
		return writing("mkdir", text(r.Rsi))
	case unix.SYS_LINKAT:
		return writing("link", text(r.R10))
	case unix.SYS_OPENAT:
		if r.Rdx&unix.O_CREAT != 0 || r.Rdx&unix.O_TMPFILE == unix.O_TMPFILE {
			return writing("create", text(r.Rsi))
		}
	case unix.SYS_PWRITE64, unix.SYS_WRITE:
		if name := file(); strings.HasPrefix(name, t.dataDir) {
			return writing("write", name)
		}
	case unix.SYS_FSYNC:
		return writing("sync", file())
	case unix.SYS_UNLINKAT:
		return step{name: "remove " + text(r.Rsi)}, true
	case unix.SYS_SENDMSG:
		return step{name: "request on " + file()}, true
	case unix.SYS_PIDFD_SEND_SIGNAL:
		return step{name: "kill a sentry"}, true
	}
	return step{}, false
}
