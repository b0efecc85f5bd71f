// Command ramet is the sandbox server and its client. On other systems than Linux it is only the client.
package main

import (
	"os"

	"ramet/internal/app/cli"
)

func main() {
	runHelperIfAsked()
	os.Exit(cli.Main(os.Args[1:]))
}
