// Command ramet-executor carries out one operation of a template's build, inside a sandbox.
package main

import (
	"os"

	"ramet/internal/guest/executor"
)

func main() {
	os.Exit(executor.Main())
}
