package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	ramet "ramet/sdk/go"
)

// watchSignals returns a context that the first signal cancels, unless a command has asked for the signals through a.interrupts.
func (a *app) watchSignals() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		var receiver chan<- os.Signal
		for {
			select {
			case receiver = <-a.interrupts:
			case received := <-signals:
				select {
				case receiver <- received:
				default:
					// The next Ctrl-C ends the program at once. The other signals do not, since a shutdown sends several.
					signal.Reset(os.Interrupt)
					cancel()
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

// ignoreBrokenPipe turns SIGPIPE into an error, so that the sandbox is still deleted.
func ignoreBrokenPipe() { signal.Ignore(syscall.SIGPIPE) }

var interruptNames = map[os.Signal]string{os.Interrupt: "SIGINT", syscall.SIGTERM: "SIGTERM", syscall.SIGHUP: "SIGHUP"}

// forwardSignals passes interrupts and changes of the window's size on to a process, until ctx ends.
// The second interrupt kills the process, and the third ends this program.
func (a *app) forwardSignals(ctx context.Context, process *ramet.Process) {
	interrupts := make(chan os.Signal, 1)
	select {
	case a.interrupts <- interrupts:
	case <-ctx.Done():
		return
	}
	resizes := make(chan os.Signal, 1)
	if process.PTY {
		notifyResizes(resizes)
	}
	go func() {
		defer signal.Stop(resizes)
		// Errors are ignored, since the process may have just ended, and then its outcome follows.
		interrupted := false
		for {
			select {
			case <-resizes:
				_ = process.Resize(ctx, *terminalSize())
			case received := <-interrupts:
				if interrupted {
					interrupts <- received // With the channel full, watchSignals handles the next signal itself.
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
