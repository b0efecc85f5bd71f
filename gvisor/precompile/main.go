// Command precompile prints the sentry's seccomp filter, compiled, as JSON.
package main

import (
	"encoding/json"
	"log"
	"os"

	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/runsc/boot/filter/config"
)

func main() {
	// The strictest of gVisor's filters: no host files, network or devices.
	program, err := config.Precompile(config.Options{
		Platform: (*systrap.Systrap)(nil).SeccompInfo(),
		HostFS:   config.HostFSNone,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(program); err != nil {
		log.Fatal(err)
	}
}
