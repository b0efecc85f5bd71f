// Command ramet is the sandbox server and its client.
package main

import (
	"os"

	"ramet/internal/cli"
	"ramet/internal/fence"
	"ramet/internal/gateway"
	"ramet/internal/layer"
)

func main() {
	gateway.RunIfAsked()
	layer.RunIfAsked()
	fence.RunIfAsked()
	os.Exit(cli.Main(os.Args[1:]))
}
