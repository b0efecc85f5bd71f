package devpts

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

// inputQueueWrite is a write to the master.
func (d *discipline) inputQueueWrite(ctx context.Context, src usermem.IOSequence) (int64, error) {
	d.mu.Lock()
	defer d.unlock()
	var total int64
	for src.NumBytes() > 0 {
		if d.backlogRoom() == 0 {
			return total, linuxerr.ErrWouldBlock
		}
		// Characters that are dropped never fill the buffer, so a long write has to look out for signals and saves.
		if total > 0 && ctx.Interrupted() {
			return total, linuxerr.ErrInterrupted
		}
		chunk := make([]byte, min(src.NumBytes(), int64(d.backlogRoom()), inputSize))
		n, err := src.CopyIn(ctx, chunk)
		d.backlog = append(d.backlog, chunk[:n]...)
		d.processBacklog()
		total += int64(n)
		if err != nil {
			return total, err
		}
		src = src.DropFirst(n)
	}
	return total, nil
}

func (d *discipline) backlogRoom() int {
	if d.masterSuspended {
		return 0
	}
	return max(0, backlogSize-len(d.backlog))
}

// processBacklog turns as much of the backlog into input as fits.
func (d *discipline) processBacklog() {
	if len(d.backlog) == 0 {
		return
	}
	count := 0
	for count < len(d.backlog) && d.makeRoomForInput() {
		d.receive(d.backlog[count], count < d.scanned)
		count++
		if len(d.echoes) >= echoBatch {
			d.flushEchoes()
		}
	}
	d.backlog = withoutFirst(d.backlog, count)

	// A user must be able to stop and start the output of a program that reads nothing.
	for _, c := range d.backlog[max(0, d.scanned-count):] {
		if d.isFlowControl(c) {
			d.controlFlow(c)
		}
	}
	d.scanned = len(d.backlog)

	if count == 0 {
		return
	}
	if d.echoed {
		d.echoed = false
		d.flushEchoes()
	}
	d.masterEvents |= waiter.WritableEvents
	if d.available() > 0 {
		d.replicaEvents |= waiter.ReadableEvents
	}
}

// makeRoomForInput reports whether another character can be processed.
// A line that fills the buffer loses its last character instead, since it could otherwise never be ended.
func (d *discipline) makeRoomForInput() bool {
	needed := 2
	if d.iflag(linux.PARMRK) {
		needed = 4 // Linux leaves room for a character with a mark of two bytes.
	}
	if len(d.input)+needed <= inputSize {
		return true
	}
	if !d.editsLines() || len(d.lines) > 0 {
		return false
	}
	d.input = d.input[:min(len(d.input), inputSize-1)]
	return true
}

// receive processes one character. If it was scanned, it has stopped or started the output already.
func (d *discipline) receive(c byte, scanned bool) {
	if d.iflag(linux.ISTRIP) {
		c &= 0x7f
	}
	if d.iflag(linux.IUCLC) && d.lflag(linux.IEXTEN) && isUpper(c) {
		c += caseDistance
	}
	if d.lflag(linux.EXTPROC) {
		d.input = append(d.input, c)
		return
	}
	if d.literalNext {
		d.literalNext = false
		d.startOnAnyCharacter()
		d.echoTyped(c)
		d.store(c)
		return
	}
	if d.isFlowControl(c) {
		if !scanned {
			d.controlFlow(c)
		}
		return
	}
	if signal := d.signalFor(c); signal != 0 {
		d.interrupt(signal, c)
		return
	}
	d.startOnAnyCharacter()
	if c == '\r' && d.iflag(linux.IGNCR) {
		return
	}
	typed := c
	c = d.translateNewline(c)
	if d.lflag(linux.ICANON) && d.edit(c) {
		return
	}
	if c == '\n' && typed == '\r' && d.lflag(linux.ECHO) {
		// Outside canonical mode, a newline that was typed as such is echoed as any control character is.
		d.endErasing()
		d.echo(echoPlain, c)
	} else {
		d.echoTyped(c)
	}
	d.store(c)
}

func (d *discipline) translateNewline(c byte) byte {
	if c == '\r' && d.iflag(linux.ICRNL) {
		return '\n'
	}
	if c == '\n' && d.iflag(linux.INLCR) {
		return '\r'
	}
	return c
}

// store adds a character to the input. With PARMRK, 0xff begins a mark, and so it is doubled.
func (d *discipline) store(c byte) {
	if c == 0xff && d.iflag(linux.PARMRK) {
		d.input = append(d.input, c)
	}
	d.input = append(d.input, c)
}

// signalFor returns the signal that a character sends, or zero.
func (d *discipline) signalFor(c byte) linux.Signal {
	switch {
	case !d.lflag(linux.ISIG):
		return 0
	case d.is(c, linux.VINTR):
		return linux.SIGINT
	case d.is(c, linux.VQUIT):
		return linux.SIGQUIT
	case d.is(c, linux.VSUSP):
		return linux.SIGTSTP
	}
	return 0
}

func (d *discipline) interrupt(signal linux.Signal, c byte) {
	d.tty.SignalForegroundProcessGroup(kernel.SignalInfoPriv(signal))
	if !d.lflag(linux.NOFLSH) {
		d.echoes = nil
		d.discardOutput()
		d.discardInput()
	}
	if d.iflag(linux.IXON) {
		d.startOutput()
	}
	if !d.lflag(linux.ECHO) {
		d.flushEchoes()
		return
	}
	d.echoVisibly(c)
}

func (d *discipline) discardInput() {
	d.input = nil
	d.lines = nil
	d.lineStart = 0
	d.erasing = false
	d.report(linux.TIOCPKT_FLUSHREAD, 0)
}

func (d *discipline) discardBacklog() {
	d.backlog = nil
	d.scanned = 0
	d.masterEvents |= waiter.WritableEvents
}

// withoutFirst drops the head of a queue, and frees the array of one that is then empty.
func withoutFirst[Item any](queue []Item, count int) []Item {
	if count == len(queue) {
		return nil
	}
	return queue[count:]
}
