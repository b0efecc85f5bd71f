// Command precompile prints the sentry's seccomp filters, compiled, as lines of JSON: the usual one, and that for GPUs.
package main

import (
	"encoding/json"
	"log"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/devices/nvproxy/nvconf"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/runsc/boot/filter/config"
)

func main() {
	// The strictest of gVisor's filters: no host files, network or devices.
	options := config.Options{Platform: (*systrap.Systrap)(nil).SeccompInfo(), HostFS: config.HostFSNone}
	compile(options, seccomp.NewSyscallRules())

	options.NVProxy, options.NVProxyCaps = true, nvconf.DefaultDriverCaps
	opensDevice := seccomp.PerArg{seccomp.EqualTo(^uintptr(0)), seccomp.AnyValue{}, seccomp.MaskedEqual(unix.O_NOFOLLOW|unix.O_CREAT|unix.O_TRUNC|unix.O_DIRECTORY, unix.O_NOFOLLOW)}
	compile(options, seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{unix.SYS_OPENAT: opensDevice}))
}

func compile(options config.Options, more seccomp.SyscallRules) {
	program, err := config.Precompile(options, more)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(program)
	}
	if err != nil {
		log.Fatal(err)
	}
}
