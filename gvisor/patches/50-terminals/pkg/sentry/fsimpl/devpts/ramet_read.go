package devpts

import (
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

// vtimeUnit is the unit of VTIME.
const vtimeUnit = 100 * time.Millisecond

// readInput is a read of the replica. The input stays in place until the read ends, so a save may come at any time.
// A wait without a timer is left to the caller, as for any other file.
func (d *discipline) readInput(ctx context.Context, file *vfs.FileDescription, dst usermem.IOSequence) (int64, error) {
	if err := d.tty.CheckChange(ctx, linux.SIGTTIN); err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.unlock()
	if d.hungUp || dst.NumBytes() == 0 {
		return 0, nil
	}
	minimum := int(d.termios.ControlCharacters[linux.VMIN])
	timeout := time.Duration(d.termios.ControlCharacters[linux.VTIME]) * vtimeUnit
	if d.lflag(linux.ICANON) {
		minimum = 1
		timeout = 0
	}
	wanted := int(min(int64(max(minimum, 1)), dst.NumBytes()))
	t, isTask := ctx.(*kernel.Task)
	mayBlock := isTask && file.StatusFlags()&linux.O_NONBLOCK == 0

	switch available := d.available(); {
	case available >= wanted, available > 0 && !mayBlock, minimum == 0 && timeout == 0:
		return d.takeInput(ctx, dst)
	case !mayBlock, timeout == 0, minimum > 0 && available == 0:
		return 0, linuxerr.ErrWouldBlock
	}
	err := d.awaitInput(t, wanted, timeout)
	if err != nil && (d.available() == 0 || t.StopRequested()) {
		return 0, err
	}
	return d.takeInput(ctx, dst)
}

// available returns how many bytes of the input may be read.
func (d *discipline) available() int {
	if d.editsLines() {
		return d.lineStart
	}
	return len(d.input)
}

// awaitInput waits until enough input is there, or until none has come for a time. It releases mu meanwhile.
func (d *discipline) awaitInput(t *kernel.Task, wanted int, timeout time.Duration) error {
	entry, changed := waiter.NewChannelEntry(waiter.ReadableEvents)
	d.unlock()
	d.replicaWaiter.EventRegister(&entry)
	defer func() {
		d.unlock()
		d.replicaWaiter.EventUnregister(&entry)
		d.mu.Lock()
	}()
	d.mu.Lock()

	clock := t.Kernel().MonotonicClock()
	deadline := clock.Now().Add(timeout)
	for d.available() < wanted && !d.hungUp {
		before := d.available()
		d.unlock()
		err := t.BlockWithDeadline(changed, true, deadline)
		d.mu.Lock()
		if linuxerr.Equals(linuxerr.ETIMEDOUT, err) {
			return nil
		}
		if err != nil {
			return err
		}
		if d.available() > before {
			t.ForgetDeadline()
			deadline = clock.Now().Add(timeout)
		}
	}
	return nil
}

func (d *discipline) takeInput(ctx context.Context, dst usermem.IOSequence) (int64, error) {
	if d.available() == 0 {
		return 0, nil
	}
	take := d.takeBytes
	if d.editsLines() {
		take = d.takeLine
	}
	n, err := take(ctx, dst)
	d.processBacklog()
	return int64(n), err
}

func (d *discipline) takeBytes(ctx context.Context, dst usermem.IOSequence) (int, error) {
	// With EXTPROC, the master sends an end of file as that character alone.
	if d.lflag(linux.ICANON) && len(d.input) == 1 && d.input[0] == d.termios.ControlCharacters[linux.VEOF] {
		d.input = nil
		return 0, nil
	}
	n, err := copyOut(ctx, dst, d.input)
	d.input = withoutFirst(d.input, n)
	return n, err
}

func (d *discipline) takeLine(ctx context.Context, dst usermem.IOSequence) (int, error) {
	text := d.input[:d.lines[0]]
	if text[len(text)-1] == eofMark {
		text = text[:len(text)-1]
	}
	n, err := copyOut(ctx, dst, text)
	taken := n
	if n == len(text) {
		taken = d.lines[0]
		d.lines = withoutFirst(d.lines, 1)
	} else {
		d.lines[0] -= n
	}
	d.input = withoutFirst(d.input, taken)
	d.lineStart -= taken
	return n, err
}

// readableInput is the count of FIONREAD, which leaves out the marks of an end of file.
func (d *discipline) readableInput() int {
	count := d.available()
	end := 0
	for _, length := range d.lines {
		end += length
		if d.input[end-1] == eofMark {
			count--
		}
	}
	return count
}
