// Command ramet-launcher starts a runtime's sentries for the server, and outlives it.
package main

import (
	"log"
	"os"

	"ramet/internal/backend/launcher"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("only ramet serve starts a launcher")
	}
	log.Fatal(launcher.Run(os.Args[1]))
}
