package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	ramet "ramet/sdk/go"
)

func terminalSize() *ramet.TerminalSize {
	columns, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		columns, rows = 80, 24
	}
	return &ramet.TerminalSize{Columns: columns, Rows: rows}
}

// ignoreBrokenPipe turns SIGPIPE into an error, so that the sandbox is still deleted.
func ignoreBrokenPipe() { signal.Ignore(syscall.SIGPIPE) }

var interruptNames = map[os.Signal]string{os.Interrupt: "SIGINT", syscall.SIGTERM: "SIGTERM", syscall.SIGHUP: "SIGHUP"}

// forwardSignals passes interrupts and changes of the window's size on, until
// ctx ends. The second interrupt kills the command, and the third this program.
func (a *app) forwardSignals(ctx context.Context, process *ramet.Process) {
	interrupts, resizes := make(chan os.Signal, 1), make(chan os.Signal, 1)
	select {
	case a.interrupts <- interrupts:
	case <-ctx.Done():
		return
	}
	if process.PTY {
		notifyResizes(resizes)
	}
	go func() {
		defer signal.Stop(resizes)
		// Errors are left out: the command may have just ended, and its outcome follows.
		for interrupted := false; ; {
			select {
			case <-resizes:
				_ = process.Resize(ctx, *terminalSize())
			case received := <-interrupts:
				if interrupted {
					interrupts <- received // Full, it takes no more.
					_ = process.Kill(ctx)
					return
				}
				interrupted = true
				_ = process.Signal(ctx, interruptNames[received])
			case <-ctx.Done():
				return
			}
		}
	}()
}
