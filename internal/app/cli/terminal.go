package cli

import (
	"os"

	"golang.org/x/term"

	ramet "ramet/sdk/go"
)

func terminalSize() *ramet.TerminalSize {
	columns, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		return &ramet.TerminalSize{Columns: 80, Rows: 24}
	}
	return &ramet.TerminalSize{Columns: columns, Rows: rows}
}

// makeTerminalRaw has the terminal pass on every key as it is pressed. It does nothing if the standard input is no terminal.
func makeTerminalRaw() (restore func()) {
	input := int(os.Stdin.Fd())
	saved, err := term.MakeRaw(input)
	if err != nil {
		return func() {}
	}
	return func() { _ = term.Restore(input, saved) }
}
