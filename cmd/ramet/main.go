// Command ramet is the sandbox server and its client.
package main

import (
	"os"

	"ramet/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
