package devpts

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	// inputSize bounds the processed input, and so a line with its terminator.
	inputSize = 4096
	// backlogSize bounds the unprocessed input, and also the output.
	backlogSize = waitBufMaxBytes
	// delivered is how much output Linux has handed to the master already, out of reach of a flush.
	delivered = inputSize - 1

	hangUpEvents = waiter.ReadableEvents | waiter.WritableEvents | waiter.EventErr | waiter.EventHUp
)

// discipline is a pseudoterminal's line discipline. It behaves as Linux's N_TTY does, and replaces lineDiscipline.
//
// What the master writes goes through backlog to input, where the replica reads it.
// What the replica writes, and the echoes, go to output, where the master reads them.
//
// The unexported methods that a file description calls take mu. The others need it held.
// Signals are sent with mu held, so it comes before the kernel's locks.
type discipline struct {
	// tty is the replica as a controlling terminal. It is immutable.
	tty *kernel.TTY

	masterWaiter  waiter.Queue
	replicaWaiter waiter.Queue

	mu sync.Mutex
	// masterEvents and replicaEvents are announced by unlock, so they are zero at a save.
	masterEvents  waiter.EventMask
	replicaEvents waiter.EventMask

	termios linux.KernelTermios
	size    linux.Winsize

	// backlog is input that is not processed yet, for lack of room.
	backlog []byte
	// scanned counts the bytes of backlog whose start and stop characters have had their effect.
	scanned int
	input   []byte
	// lines has the length of each complete line of input. A line that VEOF ended has an eofMark as its last byte.
	lines []int
	// lineStart is the sum of lines. The line that is being edited begins there.
	lineStart int
	// literalNext says that VLNEXT was the last character.
	literalNext bool
	// erasing says that ECHOPRT has printed its backslash, and owes a slash.
	erasing bool

	// echoes wait to become output. Each holds an echoKind and a byte.
	echoes []uint16
	// echoed says that the input being processed has added to echoes, so it is false at a save.
	echoed bool
	output []byte
	// column is where the cursor is, and lineColumn is where it was when the line's first character came.
	column     int
	lineColumn int

	// stopped holds back the replica's output. If suspended is set too, only tcflow can start it again.
	stopped   bool
	suspended bool
	// masterSuspended holds back what the master writes.
	masterSuspended bool

	packetMode   bool
	packetStatus uint8

	replicas int
	// replicasClosed says that the replica has been open, and is not now.
	replicasClosed bool
	// hungUp says that the master is closed.
	hungUp    bool
	exclusive bool
}

func newDiscipline(tty *kernel.TTY) *discipline {
	return &discipline{tty: tty, termios: linux.DefaultReplicaTermios}
}

// unlock releases mu before it wakes anybody, since a waiter may ask for the readiness.
func (d *discipline) unlock() {
	masterEvents := d.masterEvents
	replicaEvents := d.replicaEvents
	d.masterEvents = 0
	d.replicaEvents = 0
	d.mu.Unlock()
	if masterEvents != 0 {
		d.masterWaiter.Notify(masterEvents)
	}
	if replicaEvents != 0 {
		d.replicaWaiter.Notify(replicaEvents)
	}
}

func (d *discipline) iflag(flag uint32) bool { return d.termios.IEnabled(flag) }
func (d *discipline) oflag(flag uint32) bool { return d.termios.OEnabled(flag) }
func (d *discipline) lflag(flag uint32) bool { return d.termios.LEnabled(flag) }

// is reports whether c is the control character with an index such as VERASE. Zero turns one off.
func (d *discipline) is(c byte, index int) bool {
	return c != 0 && c == d.termios.ControlCharacters[index]
}

// editsLines reports whether input is read a line at a time. With EXTPROC, the master does the editing.
func (d *discipline) editsLines() bool {
	return d.lflag(linux.ICANON) && !d.lflag(linux.EXTPROC)
}

func (d *discipline) masterReadiness() waiter.EventMask {
	d.mu.Lock()
	defer d.unlock()
	var ready waiter.EventMask
	if len(d.output) > 0 {
		ready |= waiter.ReadableEvents
	}
	if d.packetStatus != 0 {
		ready |= waiter.ReadableEvents | waiter.EventPri
	}
	if d.backlogRoom() > 0 {
		ready |= waiter.WritableEvents
	}
	if d.replicasClosed {
		ready |= waiter.EventHUp
	}
	return ready
}

func (d *discipline) replicaReadiness() waiter.EventMask {
	d.mu.Lock()
	defer d.unlock()
	if d.hungUp {
		return hangUpEvents
	}
	var ready waiter.EventMask
	if d.pollsReadable() {
		ready |= waiter.ReadableEvents
	}
	if d.outputRoom() > 0 {
		ready |= waiter.WritableEvents
	}
	return ready
}

func (d *discipline) pollsReadable() bool {
	if d.editsLines() {
		return len(d.lines) > 0
	}
	if d.termios.ControlCharacters[linux.VTIME] != 0 {
		return len(d.input) > 0
	}
	return len(d.input) >= max(1, int(d.termios.ControlCharacters[linux.VMIN]))
}

// checkOpen refuses to open the replica of an exclusive terminal.
func (d *discipline) checkOpen(t *kernel.Task) error {
	privileged := t.Credentials().HasRootCapability(linux.CAP_SYS_ADMIN)
	d.mu.Lock()
	defer d.unlock()
	if d.exclusive && !privileged {
		return linuxerr.EBUSY
	}
	return nil
}

func (d *discipline) replicaOpen() {
	d.mu.Lock()
	defer d.unlock()
	d.replicas++
	d.replicasClosed = false
}

func (d *discipline) replicaClose() {
	d.mu.Lock()
	defer d.unlock()
	d.replicas--
	if d.replicas == 0 {
		d.replicasClosed = true
		d.masterEvents |= waiter.EventHUp
	}
}

// hangUp is called when the master is closed. Input that was not read is lost.
func (d *discipline) hangUp() {
	d.mu.Lock()
	defer d.unlock()
	d.hungUp = true
	d.discardBacklog()
	d.discardInput()
	d.echoes = nil
	d.output = nil
	d.replicaEvents |= hangUpEvents
}
