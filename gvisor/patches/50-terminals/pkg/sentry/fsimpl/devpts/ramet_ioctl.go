package devpts

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/usermem"
)

// gVisor has no names for these requests.
const (
	tcXOnC  = 0x540a
	tiocSig = 0x40045436
)

// checkReplicaIoctl refuses a request after a hang-up, and stops a background job that would disturb the terminal.
func (d *discipline) checkReplicaIoctl(t *kernel.Task, request uint32) error {
	d.mu.Lock()
	defer d.unlock()
	if d.hungUp && request == linux.TIOCSPGRP {
		return linuxerr.ENOTTY
	}
	if d.hungUp {
		return linuxerr.EIO
	}
	switch request {
	case linux.TCFLSH, tcXOnC, linux.TCSBRK, linux.TCSBRKP, linux.TIOCSBRK, linux.TIOCCBRK, linux.TIOCSETD:
		return d.tty.CheckChange(t, linux.SIGTTOU)
	}
	return nil
}

// otherIoctl serves the requests that gVisor's file descriptions do not know.
func (d *discipline) otherIoctl(t *kernel.Task, end ptyEndpoint, args arch.SyscallArguments) error {
	switch request := args[1].Uint(); request {
	case tcXOnC:
		return d.tcFlow(end, args[2].Uint())
	case linux.TCSBRKP, linux.TIOCSBRK, linux.TIOCCBRK:
		return nil // A pseudoterminal has no line to break.
	case linux.TIOCOUTQ, linux.TIOCGETD:
		return putInt(t, args, 0) // Output is handed over at once, and the number of N_TTY is zero.
	case linux.TIOCSETD:
		return checkDiscipline(t, args)
	case linux.TIOCGDEV:
		return putInt(t, args, int(d.tty.DeviceID()))
	case linux.TIOCEXCL, linux.TIOCNXCL:
		d.setExclusive(end, request == linux.TIOCEXCL)
		return nil
	case linux.TIOCGEXCL:
		return putInt(t, args, d.getExclusive(end))
	case linux.TIOCSTI:
		return linuxerr.EIO // Linux says so where dev.tty.legacy_tiocsti is off.
	case tiocSig:
		return d.signalFromMaster(end, linux.Signal(args[2].Int()))
	}
	return linuxerr.ENOTTY
}

func putInt(t *kernel.Task, args arch.SyscallArguments, value int) error {
	_, err := primitive.CopyInt32Out(t, args[2].Pointer(), int32(value))
	return err
}

func checkDiscipline(t *kernel.Task, args arch.SyscallArguments) error {
	var number int32
	if _, err := primitive.CopyInt32In(t, args[2].Pointer(), &number); err != nil {
		return err
	}
	if number != 0 {
		return linuxerr.EINVAL
	}
	return nil
}

// setExclusive has nothing to do for the master, which can never be opened again.
func (d *discipline) setExclusive(end ptyEndpoint, exclusive bool) {
	d.mu.Lock()
	defer d.unlock()
	if end == replicaEndpoint {
		d.exclusive = exclusive
	}
}

func (d *discipline) getExclusive(end ptyEndpoint) int {
	d.mu.Lock()
	defer d.unlock()
	if end == replicaEndpoint && d.exclusive {
		return 1
	}
	return 0
}

func (d *discipline) signalFromMaster(end ptyEndpoint, signal linux.Signal) error {
	if end != masterEndpoint {
		return linuxerr.ENOTTY
	}
	if signal != linux.SIGINT && signal != linux.SIGQUIT && signal != linux.SIGTSTP {
		return linuxerr.EINVAL
	}
	d.tty.SignalForegroundProcessGroup(kernel.SignalInfoPriv(signal))
	return nil
}

func (d *discipline) inputQueueReadSize(t *kernel.Task, _ usermem.IO, args arch.SyscallArguments) error {
	d.mu.Lock()
	count := d.readableInput()
	d.unlock()
	return putInt(t, args, count)
}

func (d *discipline) outputQueueReadSize(t *kernel.Task, _ usermem.IO, args arch.SyscallArguments) error {
	d.mu.Lock()
	count := min(len(d.output), delivered)
	d.unlock()
	return putInt(t, args, count)
}

func (d *discipline) windowSize(t *kernel.Task, args arch.SyscallArguments) error {
	d.mu.Lock()
	size := d.size
	d.unlock()
	_, err := size.CopyOut(t, args[2].Pointer())
	return err
}

func (d *discipline) setWindowSize(t *kernel.Task, args arch.SyscallArguments) error {
	var size linux.Winsize
	if _, err := size.CopyIn(t, args[2].Pointer()); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.unlock()
	if size == d.size {
		return nil
	}
	d.size = size
	d.tty.SignalForegroundProcessGroup(kernel.SignalInfoPriv(linux.SIGWINCH))
	return nil
}

func (d *discipline) setPacketMode(mode int) {
	d.mu.Lock()
	defer d.unlock()
	d.packetMode = mode != 0
	if !d.packetMode {
		d.packetStatus = 0
	}
}

func (d *discipline) getPacketMode() int {
	d.mu.Lock()
	defer d.unlock()
	if d.packetMode {
		return 1
	}
	return 0
}
