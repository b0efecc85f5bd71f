// Command ramet-init is the first process of a microVM's kernel.
package main

import (
	"runtime"

	"ramet/internal/backend/microvm/inner"
	"ramet/internal/sys/idlegc"
)

func main() {
	runtime.GOMAXPROCS(1)
	idlegc.Start(4 << 20)
	err := inner.Run()
	inner.Stop(err)
}
