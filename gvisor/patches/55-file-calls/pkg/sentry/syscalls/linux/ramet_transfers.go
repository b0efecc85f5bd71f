package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

// knownTransferFlags are those that preadv2 and pwritev2 accept. Some kinds
// of file would otherwise ignore RWF_APPEND and RWF_NOWAIT.
const knownTransferFlags = linux.RWF_HIPRI | linux.RWF_DSYNC | linux.RWF_SYNC

// Vmsplice implements vmsplice(2) by copying.
func Vmsplice(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	flags := args[3].Uint()
	if flags&^(linux.SPLICE_F_MOVE|linux.SPLICE_F_NONBLOCK|linux.SPLICE_F_MORE|linux.SPLICE_F_GIFT) != 0 {
		return 0, nil, linuxerr.EINVAL
	}
	file := t.GetFile(args[0].Int())
	if file == nil {
		return 0, nil, linuxerr.EBADF
	}
	defer file.DecRef(t)
	if args[2].Uint64() > linux.UIO_MAXIOV {
		return 0, nil, linuxerr.EINVAL
	}
	memory, err := t.IovecsIOSequence(args[1].Pointer(), int(args[2].Int()), usermem.IOOpts{})
	if err != nil {
		return 0, nil, err
	}
	if _, isPipe := file.Impl().(*pipe.VFSPipeFD); !isPipe {
		return 0, nil, linuxerr.EBADF
	}

	entry, ready := waiter.NewChannelEntry(eventMaskRead | eventMaskWrite)
	if err := file.EventRegister(&entry); err != nil {
		return 0, nil, err
	}
	defer file.EventUnregister(&entry)
	mayWait := flags&linux.SPLICE_F_NONBLOCK == 0 && file.StatusFlags()&linux.O_NONBLOCK == 0
	for {
		// Unlike a write, the call ends as soon as it has moved anything.
		count, err := transferWithPipe(t, file, memory)
		if count > 0 {
			return uintptr(count), nil, nil
		}
		if err != linuxerr.ErrWouldBlock || !mayWait {
			return 0, nil, HandleIOError(t, false /* partialResult */, err, linuxerr.ERESTARTSYS, "vmsplice", file)
		}
		if t.Block(ready) != nil {
			return 0, nil, linuxerr.ERESTARTSYS
		}
	}
}

func transferWithPipe(t *kernel.Task, file *vfs.FileDescription, memory usermem.IOSequence) (int64, error) {
	if file.IsWritable() {
		return file.Write(t, memory, vfs.WriteOptions{})
	}
	return file.Read(t, memory, vfs.ReadOptions{})
}
