package devpts

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
)

// eofMark ends a line that has no terminator to read.
const eofMark = 0

// edit reports whether c has a meaning in canonical mode, and gives it its effect.
func (d *discipline) edit(c byte) bool {
	extended := d.lflag(linux.IEXTEN)
	switch {
	case d.is(c, linux.VERASE):
		d.eraseCharacter()
	case d.is(c, linux.VWERASE) && extended:
		d.eraseWord()
	case d.is(c, linux.VKILL):
		d.eraseLine()
	case d.is(c, linux.VLNEXT) && extended:
		d.expectLiteral()
	case d.is(c, linux.VREPRINT) && extended && d.lflag(linux.ECHO):
		d.reprint(c)
	case c == '\n':
		if d.lflag(linux.ECHO) || d.lflag(linux.ECHONL) {
			d.echo(echoPlain, c)
		}
		d.input = append(d.input, c)
		d.endLine()
	case d.is(c, linux.VEOF):
		d.input = append(d.input, eofMark)
		d.endLine()
	case d.is(c, linux.VEOL), d.is(c, linux.VEOL2) && extended:
		if d.lflag(linux.ECHO) {
			d.echoInLine(c)
		}
		d.store(c)
		d.endLine()
	default:
		return false
	}
	return true
}

// line returns the line that is being edited.
func (d *discipline) line() []byte {
	return d.input[d.lineStart:]
}

func (d *discipline) endLine() {
	d.lines = append(d.lines, len(d.line()))
	d.lineStart = len(d.input)
}

func (d *discipline) expectLiteral() {
	d.literalNext = true
	if !d.lflag(linux.ECHO) {
		return
	}
	d.endErasing()
	if d.lflag(linux.ECHOCTL) {
		d.echoText("^\b")
	}
}

func (d *discipline) reprint(c byte) {
	d.endErasing()
	d.echoVisibly(c)
	d.echoText("\n")
	for _, typed := range d.line() {
		d.echoVisibly(typed)
	}
}

// lastCharacter returns the bytes of the line's last character, or nil if it has no whole one.
func (d *discipline) lastCharacter() []byte {
	line := d.line()
	for i, c := range slices.Backward(line) {
		if !d.isContinuation(c) {
			return line[i:]
		}
	}
	return nil
}

func (d *discipline) eraseCharacter() {
	character := d.lastCharacter()
	if character == nil {
		return
	}
	if d.lflag(linux.ECHO) && !d.lflag(linux.ECHOE) && !d.lflag(linux.ECHOPRT) {
		d.input = d.input[:len(d.input)-len(character)]
		d.echoVisibly(d.termios.ControlCharacters[linux.VERASE])
		d.endErasingOfEmptyLine()
		return
	}
	d.erase(character)
}

// eraseWord erases the last word, and whatever follows it.
func (d *discipline) eraseWord() {
	inWord := false
	for character := d.lastCharacter(); character != nil; character = d.lastCharacter() {
		if inWord && !isWordCharacter(character[0]) {
			return
		}
		inWord = isWordCharacter(character[0])
		d.erase(character)
	}
}

func (d *discipline) eraseLine() {
	if len(d.line()) == 0 {
		return
	}
	if d.lflag(linux.ECHO | linux.ECHOE | linux.ECHOK | linux.ECHOKE) {
		for character := d.lastCharacter(); character != nil; character = d.lastCharacter() {
			d.erase(character)
		}
		return
	}
	d.input = d.input[:d.lineStart]
	if !d.lflag(linux.ECHO) {
		return
	}
	d.endErasing()
	d.echoVisibly(d.termios.ControlCharacters[linux.VKILL])
	if d.lflag(linux.ECHOK) {
		d.echoText("\n")
	}
}

// erase takes the last character off the line, and off the screen.
func (d *discipline) erase(character []byte) {
	d.input = d.input[:len(d.input)-len(character)]
	if !d.lflag(linux.ECHO) {
		return
	}
	switch {
	case d.lflag(linux.ECHOPRT):
		d.printErased(character)
	case character[0] == '\t':
		d.eraseTab()
	default:
		for range d.echoWidth(character[0]) {
			d.echoText("\b \b")
		}
	}
	d.endErasingOfEmptyLine()
	if len(d.echoes) >= echoBatch {
		d.flushEchoes()
	}
}

// printErased shows erased characters between a backslash and a slash, as a printing terminal needs.
func (d *discipline) printErased(character []byte) {
	if !d.erasing {
		d.erasing = true
		d.echoText(`\`)
	}
	d.echoVisibly(character[0])
	for _, c := range character[1:] {
		d.echo(echoPlain, c)
		d.echo(echoColumnBack, 0)
	}
}

func (d *discipline) endErasing() {
	if d.erasing {
		d.erasing = false
		d.echoText("/")
	}
}

func (d *discipline) endErasingOfEmptyLine() {
	if len(d.line()) == 0 {
		d.endErasing()
	}
}

// eraseTab moves back to where a tab began, which is known from the tab before it or from the line's start.
func (d *discipline) eraseTab() {
	kind := echoEraseFirstTab
	width := 0
	for _, c := range slices.Backward(d.line()) {
		if c == '\t' {
			kind = echoEraseLaterTab
			break
		}
		width += d.echoWidth(c)
	}
	d.echo(kind, byte(width%spacesPerTab))
}
