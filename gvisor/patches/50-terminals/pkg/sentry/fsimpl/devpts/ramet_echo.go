package devpts

import "gvisor.dev/gvisor/pkg/abi/linux"

// An echo becomes output only later, because the output may be stopped, and a signal may discard the echo.
// Its effect can depend on the column by then, so it waits as an instruction.
type echoKind uint16

const (
	echoPlain echoKind = iota << 8
	// echoCaret prints a control character in the form ^C.
	echoCaret
	// echoLineStart records the column in which a line begins.
	echoLineStart
	// echoColumnBack keeps a later byte of a character from counting as a column.
	echoColumnBack
	// echoEraseFirstTab has the width of what lies between the start of the line and the tab.
	echoEraseFirstTab
	// echoEraseLaterTab has the width of what lies between two tabs.
	echoEraseLaterTab
)

const (
	// echoBatch is how many echoes may gather while the output flows.
	echoBatch = 256
	// maxEchoes is how many may wait while it does not. Older ones are lost. A reprint of a whole line fits.
	maxEchoes = inputSize + echoBatch + 8
)

func (d *discipline) echo(kind echoKind, c byte) {
	if len(d.echoes) == maxEchoes {
		d.echoes = d.echoes[1:]
	}
	d.echoes = append(d.echoes, uint16(kind)|uint16(c))
	d.echoed = true
}

func (d *discipline) echoText(text string) {
	for _, c := range []byte(text) {
		d.echo(echoPlain, c)
	}
}

func (d *discipline) echoVisibly(c byte) {
	if isControl(c) && c != '\t' && d.lflag(linux.ECHOCTL) {
		d.echo(echoCaret, c)
		return
	}
	d.echo(echoPlain, c)
}

// echoInLine echoes a character that is about to be stored.
func (d *discipline) echoInLine(c byte) {
	if len(d.line()) == 0 {
		d.echo(echoLineStart, 0)
	}
	d.echoVisibly(c)
}

// echoTyped echoes an ordinary character, if the mode says so.
func (d *discipline) echoTyped(c byte) {
	if !d.lflag(linux.ECHO) {
		return
	}
	d.endErasing()
	d.echoInLine(c)
}

// echoWidth returns how many columns the echo of a byte other than a tab took.
func (d *discipline) echoWidth(c byte) int {
	switch {
	case isControl(c) && d.lflag(linux.ECHOCTL):
		return 2
	case isControl(c), d.isContinuation(c):
		return 0
	}
	return 1
}

// flushEchoes turns as many echoes into output as fit.
func (d *discipline) flushEchoes() {
	count := 0
	for count < len(d.echoes) && d.outputRoom() > 0 {
		d.printEcho(echoKind(d.echoes[count]&^0xff), byte(d.echoes[count]))
		count++
	}
	d.echoes = withoutFirst(d.echoes, count)
}

func (d *discipline) printEcho(kind echoKind, c byte) {
	switch kind {
	case echoPlain:
		if c == 0xff {
			// Linux escapes this byte among its echoes, and prints it without any processing.
			d.emit(c)
			d.column++
			return
		}
		d.print(c)
	case echoCaret:
		d.emit('^', c^0x40)
		d.column += 2
	case echoLineStart:
		d.lineColumn = d.column
	case echoColumnBack:
		d.columnBack()
	case echoEraseFirstTab:
		d.backOverTab(d.lineColumn + int(c))
	case echoEraseLaterTab:
		d.backOverTab(int(c))
	}
}

// backOverTab moves the cursor back over a tab that began in a column.
func (d *discipline) backOverTab(column int) {
	for range tabWidthAt(column) {
		d.emit('\b')
		d.columnBack()
	}
}
