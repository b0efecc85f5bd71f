package devpts

import "gvisor.dev/gvisor/pkg/abi/linux"

// Linux classifies a terminal's bytes as Latin-1, whatever the locale is.

// caseDistance is how far a small letter comes after its capital.
const caseDistance = 'a' - 'A'

func isControl(c byte) bool {
	return c < ' ' || c == 0x7f
}

func isUpper(c byte) bool {
	return 'A' <= c && c <= 'Z' || 'À' <= c && c <= 'Þ' && c != '×'
}

func isLower(c byte) bool {
	return 'a' <= c && c <= 'z' || 'ß' <= c && c != '÷'
}

func isWordCharacter(c byte) bool {
	return isUpper(c) || isLower(c) || '0' <= c && c <= '9' || c == '_'
}

// isContinuation reports whether c is a later byte of a character in UTF-8.
func (d *discipline) isContinuation(c byte) bool {
	return c&0xc0 == 0x80 && d.iflag(linux.IUTF8)
}
