package vmm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// QEMU can map only one file as its RAM, and no system call maps a file into another process.
// So the vmm traces QEMU's main thread for a moment, and has it make the calls.

const stubSize = 128

func stub() //nolint:unused // stubCode returns it.

func stubCode() *[stubSize]byte

// ticks reads the host's time stamp counter.
func ticks() uint64

// tracee is a thread's id.
type tracee int

func mapInto(pid int, mappings []mapping) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PtraceSeize(pid); err != nil {
		return fmt.Errorf("trace QEMU: %w", err)
	}
	defer func() { err = errors.Join(err, unix.PtraceDetach(pid)) }()
	t := tracee(pid)
	saved, err := t.stopInSyscall()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.PtraceSetRegs(pid, &saved)) }()
	return t.runStub(saved, mappings)
}

// runStub copies the stub and its list of mappings into the tracee, and runs it.
func (t tracee) runStub(saved unix.PtraceRegs, mappings []mapping) error {
	block, _ := binary.Append(stubCode()[:stubSize:stubSize], binary.LittleEndian, mappings) // They have a fixed size.
	size := uint64(len(block))
	address, err := t.syscall(saved, unix.SYS_MMAP, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer t.syscall(saved, unix.SYS_MUNMAP, address, size, 0, 0) //nolint:errcheck // It is a few pages.
	if err := transfer(unix.ProcessVMWritev, int(t), block, address); err != nil {
		return err
	}
	if _, err := t.syscall(saved, unix.SYS_MPROTECT, address, size, unix.PROT_READ|unix.PROT_EXEC, 0); err != nil {
		return err
	}
	regs := saved
	regs.Orig_rax = noSyscall
	regs.Rip = address
	// The stub goes through the mappings from Rbx up to R12.
	regs.Rbx = address + stubSize
	regs.R12 = address + size
	if err := unix.PtraceSetRegs(int(t), &regs); err != nil {
		return err
	}
	if err := unix.PtraceCont(int(t), 0); err != nil {
		return err
	}
	if err := t.awaitStop(&regs); err != nil {
		return err
	}
	if regs.Rbx != regs.R12 {
		// A failed mmap may have left a hole in the guest's RAM.
		die("its memory could not be mapped", unix.Errno(-regs.Rax).Error())
	}
	return nil
}

// noSyscall keeps the kernel from restarting the call that the thread was in.
const noSyscall = ^uint64(0)

// stopInSyscall stops the thread just after a system call's instruction. That is where its main loop waits.
func (t tracee) stopInSyscall() (regs unix.PtraceRegs, err error) {
	for range 1000 {
		if err := unix.PtraceInterrupt(int(t)); err != nil {
			return regs, err
		}
		if err := t.awaitStop(&regs); err != nil {
			return regs, err
		}
		if t.isInSyscall(&regs) {
			return regs, nil
		}
		if err := unix.PtraceCont(int(t), 0); err != nil {
			return regs, err
		}
		time.Sleep(100 * time.Microsecond)
	}
	return regs, errors.New("QEMU does not come to rest")
}

func (t tracee) isInSyscall(regs *unix.PtraceRegs) bool {
	syscallInstruction := [2]byte{0x0f, 0x05}
	var before [2]byte
	err := transfer(unix.ProcessVMReadv, int(t), before[:], regs.Rip-2)
	return err == nil && regs.Orig_rax != noSyscall && before == syscallInstruction
}

// syscall runs that instruction again, with other arguments. The last two are those of an anonymous mmap.
func (t tracee) syscall(regs unix.PtraceRegs, number, a, b, c, d uint64) (uint64, error) {
	regs.Orig_rax = noSyscall
	regs.Rip -= 2
	regs.Rax = number
	regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9 = a, b, c, d, ^uint64(0), 0
	if err := unix.PtraceSetRegs(int(t), &regs); err != nil {
		return 0, err
	}
	// The thread stops at the call's entry, and again at its exit.
	for range 2 {
		if err := unix.PtraceSyscall(int(t), 0); err != nil {
			return 0, err
		}
		if err := t.awaitStop(&regs); err != nil {
			return 0, err
		}
	}
	if errno := -regs.Rax; errno > 0 && errno < 4096 {
		return 0, unix.Errno(errno)
	}
	return regs.Rax, nil
}

// awaitStop returns at the stop that follows a request. Only the host's root could send QEMU a signal meanwhile.
func (t tracee) awaitStop(regs *unix.PtraceRegs) error {
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(int(t), &status, unix.WALL, nil)
		if err == unix.EINTR {
			continue
		}
		if err != nil || !status.Stopped() || status.StopSignal() != unix.SIGTRAP {
			die("its QEMU was ended or stopped from outside", fmt.Sprint(status, err))
		}
		return unix.PtraceGetRegs(int(t), regs)
	}
}
