package kernel

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/timerfd"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// A goroutine's stack cannot be saved, so a save has to cut a system call short.
// The task then invokes the call again, without going back to the program. Each
// invocation is a part of the call.

// callState is what one part of a call leaves for the next. It holds a reference on each file.
type callState struct {
	// done counts the bytes or messages of the earlier parts.
	done int64
	// deadline is on the monotonic clock. It is zero if the call has none.
	deadline ktime.Time
	// file is what fd named when the call began. Another thread may have closed that since.
	file *vfs.FileDescription
	fd   int32
	// fifo is open, but opening has yet to see its other end.
	fifo    *vfs.FileDescription
	opening *pipe.Opening
	// requests are those that a FUSE daemon has yet to answer. Their type is known only to that file system.
	requests any
}

// callPart is the part that a task is running. It is zero between calls.
type callPart struct {
	callState
	running bool
	// resumed is set in all parts but the first.
	resumed bool
	// cut says that the part has seen an interrupt.
	cut bool
	// counted says that the part returns a count, and leaves out what is done.
	counted bool
	// countDecided says that it is too late to set counted.
	countDecided bool
	// inOpen is set where the wait for a FIFO's other end may be put off.
	inOpen bool
	// firstFile is the first that the part looked up. It has no reference of its own.
	firstFile *vfs.FileDescription
}

// executePart runs a call's next part. If that ends the call, it returns the whole call's result.
func (t *Task) executePart(sysno uintptr, args arch.SyscallArguments) (uintptr, *SyscallControl, error) {
	t.call.running = true
	result, control, err := t.executeSyscall(sysno, args)
	if !t.call.cut && !t.call.resumed {
		t.call = callPart{}
		return result, control, err
	}

	part := t.call
	t.call = callPart{}
	if part.counted && err == nil {
		part.done += int64(result)
	}
	if control == nil && part.isUnfinished(err) && (t.StopRequested() || !t.mustLeaveCall()) {
		return 0, &SyscallControl{next: &runNextPart{part.callState}, ignoreReturn: true}, nil
	}
	part.release(t)
	if part.done > 0 {
		return uintptr(part.done), control, nil // As in Linux, a count hides a later error.
	}
	return result, control, err
}

// isUnfinished leaves out the calls with a restart block, in which gVisor keeps their state itself.
func (p *callPart) isUnfinished(err error) bool {
	if !p.cut {
		return false
	}
	if err == nil {
		return p.counted
	}
	return err == linuxerr.ErrInterrupted || linuxerr.Equals(linuxerr.EINTR, err) ||
		err == linuxerr.ERESTARTSYS || err == linuxerr.ERESTARTNOHAND
}

func (c *callState) release(ctx context.Context) {
	if c.file != nil {
		c.file.DecRef(ctx)
	}
	if c.fifo != nil {
		c.fifo.DecRef(ctx)
	}
}

// noteInterrupt is called where a call learns of an interrupt, and so still holds its file.
func (t *Task) noteInterrupt() {
	part := &t.call
	if !part.running {
		return
	}
	part.cut = true
	if part.file != nil || part.firstFile == nil {
		return
	}
	// A save stops and starts only the timers that are in a table of descriptors.
	if _, isTimer := part.firstFile.Impl().(*timerfd.TimerFileDescription); isTimer {
		return
	}
	if part.firstFile.TryIncRef() {
		part.file = part.firstFile
	}
}

// fileOfCall looks up a descriptor, and takes a reference on its file.
func (t *Task) fileOfCall(fd int32) *vfs.FileDescription {
	part := &t.call
	if part.file != nil && part.fd == fd {
		part.file.IncRef()
		return part.file
	}
	file, _ := t.fdTable.Get(fd)
	if part.running && part.file == nil && part.firstFile == nil {
		part.firstFile = file
		part.fd = fd
	}
	return file
}

// deadlineOfCall keeps a timeout from starting again with each part.
func (t *Task) deadlineOfCall(clock ktime.SampledClock, deadline ktime.Time) ktime.Time {
	part := &t.call
	if !part.running || clock != t.k.MonotonicClock() {
		return deadline
	}
	if !part.resumed || part.deadline.IsZero() || deadline.Before(part.deadline) {
		part.deadline = deadline
	}
	return part.deadline
}

// CountAlreadyDone is for a call that returns a count. The call must leave out as much as
// this returns, and count only the rest. A save then cannot make its count short.
//
// Only the first question in a part is answered, so that a call that counts
// messages may use the code of one that counts bytes.
func (t *Task) CountAlreadyDone() int64 {
	if t.call.countDecided {
		return 0
	}
	t.call.countDecided = true
	t.call.counted = true
	return t.call.done
}

// RequestsOfCall returns where a call keeps its requests to a FUSE daemon from one part to the next, or nil outside a call.
func (t *Task) RequestsOfCall() *any {
	if !t.call.running {
		return nil
	}
	return &t.call.requests
}

// EndPart says that the call is about to return ERESTARTSYS because the task must stop.
func (t *Task) EndPart() { t.noteInterrupt() }

// AllowShortCount makes a call return what it has done when a save comes.
func (t *Task) AllowShortCount() { t.call.countDecided = true }

// OpenAt is the VFS's, except that a FIFO stays open from one part to the next. Otherwise
// a writer could find no reader, or come and go unseen, and the path would have to last.
func (t *Task) OpenAt(path *vfs.PathOperation, options *vfs.OpenOptions) (*vfs.FileDescription, error) {
	part := &t.call
	if part.fifo == nil {
		part.inOpen = true
		file, err := t.k.VFS().OpenAt(t, t.Credentials(), path, options)
		part.inOpen = false
		if err != nil || part.opening == nil {
			part.opening = nil
			return file, err
		}
		part.fifo = file
	}
	if !part.opening.Wait(t) {
		return nil, linuxerr.ERESTARTSYS
	}
	file := part.fifo
	part.fifo = nil
	part.opening = nil
	return file, nil
}

func init() {
	pipe.PutOff = func(ctx context.Context, opening *pipe.Opening) bool {
		t := TaskFromContext(ctx)
		if t == nil || !t.call.inOpen {
			return false
		}
		t.call.opening = opening
		return true
	}
}
