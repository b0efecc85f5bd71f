package devpts

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

// outputQueueWrite is a write to the replica.
func (d *discipline) outputQueueWrite(ctx context.Context, src usermem.IOSequence) (int64, error) {
	d.mu.Lock()
	defer d.unlock()
	if d.hungUp {
		return 0, linuxerr.EIO
	}
	if d.lflag(linux.TOSTOP) {
		if err := d.tty.CheckChange(ctx, linux.SIGTTOU); err != nil {
			return 0, err
		}
	}
	d.flushEchoes()
	var total int64
	for src.NumBytes() > 0 {
		if d.outputRoom() == 0 {
			return total, linuxerr.ErrWouldBlock
		}
		// Characters that are dropped never fill the buffer, so a long write has to look out for signals and saves.
		if total > 0 && ctx.Interrupted() {
			return total, linuxerr.ErrInterrupted
		}
		// A tab may become several spaces, so the output can pass its limit by a few chunks.
		chunk := make([]byte, min(src.NumBytes(), int64(d.outputRoom()), inputSize))
		n, err := src.CopyIn(ctx, chunk)
		d.printAll(chunk[:n])
		total += int64(n)
		if err != nil {
			return total, err
		}
		src = src.DropFirst(n)
	}
	return total, nil
}

// outputQueueRead is a read of the master.
func (d *discipline) outputQueueRead(ctx context.Context, dst usermem.IOSequence) (int64, error) {
	if dst.NumBytes() == 0 {
		return 0, nil
	}
	d.mu.Lock()
	defer d.unlock()
	if d.packetStatus != 0 {
		n, err := dst.CopyOut(ctx, []byte{d.packetStatus})
		if n > 0 {
			d.packetStatus = 0
		}
		return int64(n), err
	}
	if len(d.output) == 0 && d.replicasClosed {
		return 0, linuxerr.EIO
	}
	if len(d.output) == 0 {
		return 0, linuxerr.ErrWouldBlock
	}

	header := 0
	if d.packetMode {
		if _, err := dst.CopyOut(ctx, []byte{linux.TIOCPKT_DATA}); err != nil {
			return 0, err
		}
		header = 1
	}
	wasFull := len(d.output) >= backlogSize
	n, err := copyOut(ctx, dst.DropFirst(header), d.output)
	d.output = withoutFirst(d.output, n)
	if wasFull {
		d.flushEchoes()
	}
	d.replicaEvents |= waiter.WritableEvents
	return int64(header + n), err
}

// copyOut copies as much as fits. A pipe, as the target of a splice, would take more than was asked for.
func copyOut(ctx context.Context, dst usermem.IOSequence, data []byte) (int, error) {
	return dst.CopyOut(ctx, data[:min(int64(len(data)), dst.NumBytes())])
}

func (d *discipline) outputRoom() int {
	if d.stopped {
		return 0
	}
	return max(0, backlogSize-len(d.output))
}

// emit adds bytes to the output as they are.
func (d *discipline) emit(data ...byte) {
	d.output = append(d.output, data...)
	d.masterEvents |= waiter.ReadableEvents
}

func (d *discipline) printAll(data []byte) {
	if !d.oflag(linux.OPOST) {
		d.emit(data...)
		return
	}
	for _, c := range data {
		d.print(c)
	}
}

// print adds a character to the output as the output flags say, and follows the cursor.
func (d *discipline) print(c byte) {
	switch {
	case !d.oflag(linux.OPOST):
		d.emit(c)
	case !isControl(c):
		d.printVisible(c)
	case c == '\n':
		d.printNewline()
	case c == '\r':
		d.printReturn()
	case c == '\t':
		d.printTab()
	case c == '\b':
		d.emit(c)
		d.columnBack()
	default:
		d.emit(c)
	}
}

func (d *discipline) printVisible(c byte) {
	if d.oflag(linux.OLCUC) && isLower(c) {
		c -= caseDistance
	}
	d.emit(c)
	if !d.isContinuation(c) {
		d.column++
	}
}

func (d *discipline) printNewline() {
	if d.oflag(linux.ONLCR) {
		d.emit('\r')
	}
	d.emit('\n')
	if d.oflag(linux.ONLCR) || d.oflag(linux.ONLRET) {
		d.column = 0
	}
	d.lineColumn = d.column
}

func (d *discipline) printReturn() {
	if d.oflag(linux.ONOCR) && d.column == 0 {
		return
	}
	if d.oflag(linux.OCRNL) {
		d.emit('\n')
	} else {
		d.emit('\r')
	}
	if !d.oflag(linux.OCRNL) || d.oflag(linux.ONLRET) {
		d.column = 0
		d.lineColumn = 0
	}
}

func (d *discipline) printTab() {
	width := tabWidthAt(d.column)
	d.column += width
	if !d.oflag(linux.XTABS) {
		d.emit('\t')
		return
	}
	for range width {
		d.emit(' ')
	}
}

func tabWidthAt(column int) int {
	return spacesPerTab - column%spacesPerTab
}

func (d *discipline) columnBack() {
	d.column = max(0, d.column-1)
}

// discardOutput drops the output that has not reached the master.
func (d *discipline) discardOutput() {
	d.output = d.output[:min(len(d.output), delivered)]
	d.replicaEvents |= waiter.WritableEvents
	d.report(linux.TIOCPKT_FLUSHWRITE, 0)
}

// report tells a master in packet mode of an event, and takes back one that this undoes.
func (d *discipline) report(event, undone uint8) {
	if !d.packetMode {
		return
	}
	d.packetStatus &^= undone
	d.packetStatus |= event
	d.masterEvents |= waiter.ReadableEvents | waiter.EventPri
}
