package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/mqfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/mq"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/waiter"
)

// MqTimedsend implements mq_timedsend(2).
func MqTimedsend(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	message := &mq.Message{Size: args[2].Uint64(), Priority: args[3].Uint()}
	deadline, err := copyInQueueDeadline(t, args[4].Pointer())
	if err != nil {
		return 0, nil, err
	}
	if message.Priority >= linux.MQ_PRIO_MAX {
		return 0, nil, linuxerr.EINVAL
	}
	file, queue, err := findQueue(t, args[0].Int())
	if err != nil {
		return 0, nil, err
	}
	defer file.DecRef(t)
	if !file.IsWritable() {
		return 0, nil, linuxerr.EBADF
	}
	if message.Size > queue.MaxMessageSize() {
		return 0, nil, linuxerr.EMSGSIZE
	}
	if err := checkRoomForMessage(); err != nil {
		return 0, nil, err
	}
	text := make([]byte, message.Size)
	if _, err := t.CopyInBytes(args[1].Pointer(), text); err != nil {
		return 0, nil, err
	}
	message.Text = string(text)
	return 0, nil, awaitQueue(t, file, waiter.WritableEvents, deadline, func() bool { return queue.Push(message) })
}

// MqTimedreceive implements mq_timedreceive(2).
func MqTimedreceive(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	deadline, err := copyInQueueDeadline(t, args[4].Pointer())
	if err != nil {
		return 0, nil, err
	}
	file, queue, err := findQueue(t, args[0].Int())
	if err != nil {
		return 0, nil, err
	}
	defer file.DecRef(t)
	if !file.IsReadable() {
		return 0, nil, linuxerr.EBADF
	}
	if args[2].Uint64() < queue.MaxMessageSize() {
		return 0, nil, linuxerr.EMSGSIZE
	}
	var message *mq.Message
	err = awaitQueue(t, file, waiter.ReadableEvents, deadline, func() bool {
		message = queue.Pop()
		return message != nil
	})
	if err != nil {
		return 0, nil, err
	}
	if address := args[3].Pointer(); address != 0 {
		if _, err := primitive.CopyUint32Out(t, address, message.Priority); err != nil {
			return 0, nil, err
		}
	}
	_, err = t.CopyOutBytes(args[1].Pointer(), []byte(message.Text))
	return uintptr(message.Size), nil, err
}

// MqGetsetattr implements mq_getsetattr(2).
func MqGetsetattr(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	file, queue, err := findQueue(t, args[0].Int())
	if err != nil {
		return 0, nil, err
	}
	defer file.DecRef(t)
	old := queue.Attributes()
	old.MqFlags = int64(file.StatusFlags() & linux.O_NONBLOCK)
	if address := args[1].Pointer(); address != 0 {
		if err := setQueueFlags(t, file, address); err != nil {
			return 0, nil, err
		}
	}
	if address := args[2].Pointer(); address != 0 {
		_, err = old.CopyOut(t, address)
	}
	return 0, nil, err
}

func setQueueFlags(t *kernel.Task, file *vfs.FileDescription, address hostarch.Addr) error {
	var attributes linux.MqAttr
	if _, err := attributes.CopyIn(t, address); err != nil {
		return err
	}
	if attributes.MqFlags&^linux.O_NONBLOCK != 0 {
		return linuxerr.EINVAL
	}
	return file.SetStatusFlags(t, t.Credentials(), file.StatusFlags()&^linux.O_NONBLOCK|uint32(attributes.MqFlags))
}

// findQueue takes a reference on the file.
func findQueue(t *kernel.Task, fd int32) (*vfs.FileDescription, *mq.Queue, error) {
	file := t.GetFile(fd)
	if file == nil {
		return nil, nil, linuxerr.EBADF
	}
	queue := mqfs.QueueOf(file)
	if queue == nil {
		file.DecRef(t)
		return nil, nil, linuxerr.EBADF
	}
	return file, queue, nil
}

// copyInQueueDeadline returns a time on the real-time clock, which is MaxTime if there is no deadline.
func copyInQueueDeadline(t *kernel.Task, address hostarch.Addr) (ktime.Time, error) {
	if address == 0 {
		return ktime.MaxTime, nil
	}
	deadline, err := copyTimespecIn(t, address)
	if err != nil {
		return ktime.Time{}, err
	}
	if !deadline.Valid() {
		return ktime.Time{}, linuxerr.EINVAL
	}
	return ktime.FromTimespec(deadline), nil
}

// awaitQueue calls try until it succeeds.
func awaitQueue(t *kernel.Task, file *vfs.FileDescription, events waiter.EventMask, deadline ktime.Time, try func() bool) error {
	entry, ready := waiter.NewChannelEntry(events)
	if err := file.EventRegister(&entry); err != nil {
		return err
	}
	defer file.EventUnregister(&entry)
	for !try() {
		if file.StatusFlags()&linux.O_NONBLOCK != 0 {
			return linuxerr.EAGAIN
		}
		if err := t.BlockWithDeadlineFrom(ready, t.Kernel().RealtimeClock(), deadline != ktime.MaxTime, deadline); err != nil {
			return linuxerr.ConvertIntr(err, linuxerr.ERESTARTSYS)
		}
	}
	return nil
}
