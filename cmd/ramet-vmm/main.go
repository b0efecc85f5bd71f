// Command ramet-vmm runs one microVM's QEMU, and speaks to the server as a sentry does.
package main

import (
	"fmt"
	"os"
	"runtime"

	"ramet/internal/backend/microvm/vmm"
	"ramet/internal/sys/idlegc"
)

func main() {
	runtime.GOMAXPROCS(2)
	idlegc.Start(4 << 20)
	err := vmm.Run(os.Args[1:])
	fmt.Fprintln(os.Stderr, "vmm:", err)
	os.Exit(1)
}
