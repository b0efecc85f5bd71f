// Command ramet-vmm runs one microVM's QEMU, and stands where a sentry would.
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
	fmt.Fprintln(os.Stderr, "vmm:", vmm.Run(os.Args[1:]))
	os.Exit(1)
}
