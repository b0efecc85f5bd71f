// Command ramet-guest is the agent that runs as PID 1 of every sandbox.
package main

import (
	"fmt"
	"os"
	"runtime"

	"ramet/internal/guest/agent"
	"ramet/internal/sys/idlegc"
)

func main() {
	// Waking a second thread costs more here than the work that it would take over. A burst of commands is the exception.
	runtime.GOMAXPROCS(1)
	idlegc.Start(4 << 20)
	err := agent.Run()
	fmt.Fprintln(os.Stderr, "agent:", err)
	os.Exit(1)
}
