package vmm

import (
	"cmp"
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
	defer func() { err = cmp.Or(err, unix.PtraceDetach(pid)) }()
	t := tracee(pid)
	saved, err := t.stopInSyscall()
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, unix.PtraceSetRegs(pid, &saved)) }()
	block, _ := binary.Append(stubCode()[:stubSize:stubSize], binary.LittleEndian, mappings) // They have a fixed size.
	size := uint64(len(block))
	address, err := t.syscall(saved, unix.SYS_MMAP, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer t.syscall(saved, unix.SYS_MUNMAP, address, size, 0, 0) //nolint:errcheck // It is a few pages.
	if err := transfer(unix.ProcessVMWritev, pid, block, address); err != nil {
		return err
	} else if _, err := t.syscall(saved, unix.SYS_MPROTECT, address, size, unix.PROT_READ|unix.PROT_EXEC, 0); err != nil {
		return err
	}
	regs := saved
	regs.Orig_rax, regs.Rip, regs.Rbx, regs.R12 = noSyscall, address, address+stubSize, address+size
	if err := unix.PtraceSetRegs(pid, &regs); err != nil {
		return err
	} else if err := t.await(unix.PtraceCont(pid, 0), &regs); err != nil {
		return err
	} else if regs.Rbx != regs.R12 {
		die("its memory could not be mapped", unix.Errno(-regs.Rax).Error()) // A failed mmap may have left a hole in it.
	}
	return nil
}

// noSyscall keeps the kernel from restarting the call that the thread was in.
const noSyscall = ^uint64(0)

// stopInSyscall stops the thread just after a system call's instruction. That is where its main loop waits.
func (t tracee) stopInSyscall() (regs unix.PtraceRegs, err error) {
	for range 1000 {
		if err := t.await(unix.PtraceInterrupt(int(t)), &regs); err != nil {
			return regs, err
		}
		var before [2]byte
		if transfer(unix.ProcessVMReadv, int(t), before[:], regs.Rip-2) == nil && regs.Orig_rax != noSyscall && before == [2]byte{0x0f, 0x05} {
			return regs, nil
		} else if err := unix.PtraceCont(int(t), 0); err != nil {
			return regs, err
		}
		time.Sleep(100 * time.Microsecond)
	}
	return regs, errors.New("QEMU does not come to rest")
}

// syscall runs that instruction again, with other arguments.
func (t tracee) syscall(regs unix.PtraceRegs, number, a, b, c, d uint64) (uint64, error) {
	regs.Orig_rax, regs.Rip = noSyscall, regs.Rip-2
	regs.Rax, regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9 = number, a, b, c, d, ^uint64(0), 0
	err := unix.PtraceSetRegs(int(t), &regs)
	for stop := 0; stop < 2 && err == nil; stop++ { // at its entry, and at its exit
		err = t.await(unix.PtraceSyscall(int(t), 0), &regs)
	}
	if err == nil && -regs.Rax < 4096 && regs.Rax != 0 {
		err = unix.Errno(-regs.Rax)
	}
	return regs.Rax, err
}

// await returns at the stop that follows a request. Only the host's root could send QEMU a signal meanwhile.
func (t tracee) await(requestErr error, regs *unix.PtraceRegs) error {
	var status unix.WaitStatus
	for requestErr == nil {
		switch _, err := unix.Wait4(int(t), &status, unix.WALL, nil); {
		case err == unix.EINTR:
		case err != nil || !status.Stopped() || status.StopSignal() != unix.SIGTRAP:
			die("its QEMU was ended or stopped from outside", fmt.Sprint(status, err))
		default:
			return unix.PtraceGetRegs(int(t), regs)
		}
	}
	return requestErr
}
