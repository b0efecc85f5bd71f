package devpts

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/waiter"
)

// baudRates has the rates from B0 to B38400, and then those from B57600 on.
var baudRates = [...]uint32{
	0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400,
	57600, 115200, 230400, 460800, 500000, 576000, 921600, 1000000, 1152000, 1500000, 2000000, 2500000, 3000000, 3500000, 4000000,
}

// baudRate returns the rate that the bits of CBAUD stand for. With BOTHER, the program gave a number.
func baudRate(bits, other uint32) uint32 {
	if bits == linux.BOTHER {
		return other
	}
	if bits&linux.CBAUDEX != 0 {
		return baudRates[linux.B38400+bits&^linux.CBAUDEX]
	}
	return baudRates[bits]
}

func (d *discipline) currentTermios() linux.KernelTermios {
	d.mu.Lock()
	defer d.unlock()
	return d.termios
}

func (d *discipline) getTermios(t *kernel.Task, args arch.SyscallArguments) (uintptr, error) {
	current := d.currentTermios()
	short := current.ToTermios()
	_, err := short.CopyOut(t, args[2].Pointer())
	return 0, err
}

func (d *discipline) getTermios2(t *kernel.Task, args arch.SyscallArguments) (uintptr, error) {
	current := d.currentTermios()
	_, err := current.CopyOut(t, args[2].Pointer())
	return 0, err
}

func (d *discipline) setTermios(t *kernel.Task, args arch.SyscallArguments, flushInput bool) (uintptr, error) {
	var short linux.Termios
	if _, err := short.CopyIn(t, args[2].Pointer()); err != nil {
		return 0, err
	}
	next := d.currentTermios()
	next.FromTermios(short)
	return 0, d.changeTermios(t, next, flushInput)
}

func (d *discipline) setTermios2(t *kernel.Task, args arch.SyscallArguments, flushInput bool) (uintptr, error) {
	var next linux.KernelTermios
	if _, err := next.CopyIn(t, args[2].Pointer()); err != nil {
		return 0, err
	}
	return 0, d.changeTermios(t, next, flushInput)
}

func (d *discipline) changeTermios(t *kernel.Task, next linux.KernelTermios, flushInput bool) error {
	if err := d.tty.CheckChange(t, linux.SIGTTOU); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.unlock()
	if flushInput {
		d.discardInput()
	}
	old := d.termios
	d.termios = normalized(next)
	d.reportModes(&old)
	if (old.LocalFlags^next.LocalFlags)&(linux.ICANON|linux.EXTPROC) != 0 {
		d.regroupInput()
	}
	if old.IEnabled(linux.IXON) && !d.iflag(linux.IXON) {
		d.startOutput()
		d.flushEchoes()
	}
	d.processBacklog()
	d.replicaEvents |= waiter.ReadableEvents | waiter.WritableEvents
	return nil
}

// normalized fills in the speeds, and gives a pseudoterminal's only format: eight bits and no parity.
func normalized(termios linux.KernelTermios) linux.KernelTermios {
	termios.ControlFlags &^= linux.PARENB
	termios.ControlFlags |= linux.CS8 | linux.CREAD
	termios.OutputSpeed = baudRate(termios.ControlFlags&linux.CBAUD, termios.OutputSpeed)
	inputBits := termios.ControlFlags >> linux.IBSHIFT & linux.CBAUD
	if inputBits == linux.B0 {
		termios.InputSpeed = termios.OutputSpeed
		return termios
	}
	termios.InputSpeed = baudRate(inputBits, termios.InputSpeed)
	return termios
}

// regroupInput forgets where lines ended. In canonical mode, all that has been typed is then one line.
func (d *discipline) regroupInput() {
	d.lines = nil
	d.lineStart = 0
	d.literalNext = false
	d.erasing = false
	if d.editsLines() && len(d.input) > 0 {
		d.endLine()
	}
}

// reportModes tells a master in packet mode what it must know to do flow control or editing itself.
func (d *discipline) reportModes(old *linux.KernelTermios) {
	before := hasUsualFlowControl(old)
	now := hasUsualFlowControl(&d.termios)
	if now && !before {
		d.report(linux.TIOCPKT_DOSTOP, linux.TIOCPKT_NOSTOP)
	}
	if before && !now {
		d.report(linux.TIOCPKT_NOSTOP, linux.TIOCPKT_DOSTOP)
	}
	if old.LEnabled(linux.EXTPROC) || d.lflag(linux.EXTPROC) {
		d.report(linux.TIOCPKT_IOCTL, 0)
	}
}

func hasUsualFlowControl(termios *linux.KernelTermios) bool {
	return termios.IEnabled(linux.IXON) &&
		termios.ControlCharacters[linux.VSTOP] == linux.ControlCharacter('S') &&
		termios.ControlCharacters[linux.VSTART] == linux.ControlCharacter('Q')
}
