//go:build unix

package cli

import (
	"os"
	"os/signal"
	"syscall"
)

func notifyResizes(to chan<- os.Signal) { signal.Notify(to, syscall.SIGWINCH) }
