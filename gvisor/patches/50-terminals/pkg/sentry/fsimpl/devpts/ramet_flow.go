package devpts

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/waiter"
)

// These are the actions of tcflow.
const (
	tcOOff = iota
	tcOOn
	tcIOff
	tcIOn
)

func (d *discipline) isFlowControl(c byte) bool {
	return d.iflag(linux.IXON) && (d.is(c, linux.VSTART) || d.is(c, linux.VSTOP))
}

func (d *discipline) controlFlow(c byte) {
	if !d.is(c, linux.VSTART) {
		d.stopOutput()
		return
	}
	d.startOutput()
	d.flushEchoes()
}

func (d *discipline) startOnAnyCharacter() {
	if d.stopped && d.iflag(linux.IXON|linux.IXANY) {
		d.startOutput()
		d.flushEchoes()
	}
}

func (d *discipline) stopOutput() {
	if d.stopped {
		return
	}
	d.stopped = true
	d.report(linux.TIOCPKT_STOP, linux.TIOCPKT_START)
}

func (d *discipline) startOutput() {
	if !d.stopped || d.suspended {
		return
	}
	d.stopped = false
	d.replicaEvents |= waiter.WritableEvents
	d.report(linux.TIOCPKT_START, linux.TIOCPKT_STOP)
}

// tcFlow is tcflow on one end.
func (d *discipline) tcFlow(end ptyEndpoint, action uint32) error {
	d.mu.Lock()
	defer d.unlock()
	switch {
	case action == tcIOff:
		d.sendControl(end, linux.VSTOP)
	case action == tcIOn:
		d.sendControl(end, linux.VSTART)
	case action != tcOOff && action != tcOOn:
		return linuxerr.EINVAL
	case end == masterEndpoint:
		d.masterSuspended = action == tcOOff
		d.masterEvents |= waiter.WritableEvents
	case action == tcOOff:
		d.suspended = true
		d.stopOutput()
	case d.suspended:
		d.suspended = false
		d.startOutput()
	}
	return nil
}

// sendControl sends one end's start or stop character to the other, even if Ctrl-S has stopped the output.
func (d *discipline) sendControl(end ptyEndpoint, index int) {
	if end == masterEndpoint {
		if d.backlogRoom() > 0 {
			d.backlog = append(d.backlog, linux.MasterTermios.ControlCharacters[index])
			d.processBacklog()
		}
		return
	}
	c := d.termios.ControlCharacters[index]
	if c == 0 {
		return
	}
	wasStopped := d.stopped
	d.startOutput()
	if d.outputRoom() > 0 {
		d.emit(c)
	}
	if wasStopped {
		d.stopOutput()
	}
}

// tcFlush is tcflush on one end. The master's input is the replica's output.
func (d *discipline) tcFlush(end ptyEndpoint, queues uint32) error {
	if queues > linux.TCIOFLUSH {
		return linuxerr.EINVAL
	}
	d.mu.Lock()
	defer d.unlock()
	if end == masterEndpoint {
		if queues != linux.TCOFLUSH {
			d.output = nil
			d.replicaEvents |= waiter.WritableEvents
		}
		if queues != linux.TCIFLUSH {
			d.discardBacklog()
		}
		return nil
	}
	if queues != linux.TCOFLUSH {
		d.discardBacklog()
		d.discardInput()
	}
	if queues != linux.TCIFLUSH {
		d.discardOutput()
	}
	return nil
}
