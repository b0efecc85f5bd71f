package main

import (
	"bytes"
	_ "embed" // for the filter
	"encoding/json"
	"fmt"
	"os"
	"time"

	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/gomaxprocs"
	"gvisor.dev/gvisor/pkg/memutil"
	"gvisor.dev/gvisor/pkg/rand"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/heaplimit"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/loader"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sighandling"
	"gvisor.dev/gvisor/pkg/state"

	"ramet/gvisor/sentry/volumefs"
	"ramet/internal/backend/protocol"
	"ramet/internal/sys/idlegc"
)

//go:embed seccomp.json
var compiledFilters []byte

// prepare does what is the same for every sandbox, and confines the process.
func (s *sentry) prepare() error {
	idlegc.Start(16 << 20)
	cpuid.Initialize()
	gomaxprocs.SetBase(s.cpus)
	systrap.EnablePolling(runnableOnHost)
	state.EnableGraphEngine(true)
	state.AssumeSameBuild() // See stateHeader.
	loader.AdjustEnvironment = preloadReseeding
	heaplimit.IsReached = isHeapFullForMessages
	if err := rand.Init(); err != nil {
		return fmt.Errorf("randomness: %w", err)
	}
	if err := usage.Init(); err != nil {
		return fmt.Errorf("memory accounting: %w", err)
	}
	if err := sighandling.IgnoreChildStop(); err != nil {
		return fmt.Errorf("signals: %w", err)
	}
	trap, err := systrap.New(platform.Options{ApplicationCores: s.cpus})
	if err != nil {
		return fmt.Errorf("systrap: %w", err)
	}
	pinned, err := memutil.CreateMemFD("guest-pinned", 0)
	if err != nil {
		return fmt.Errorf("memory: %w", err)
	}
	s.kernel = &kernel.Kernel{Platform: trap, AllowSUID: true, LandlockEnabled: true}
	s.pinned = os.NewFile(uintptr(pinned), "pinned")
	if err := installFilter(trap, s.hasGPUs); err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	return nil
}

// warm starts the stub processes of a small sandbox. Systrap keeps those that are released.
func (s *sentry) warm() error {
	const stubs = 4
	for range stubs {
		space, err := s.kernel.NewAddressSpace(platform.AddressSpaceOptions{})
		if err != nil {
			return err
		}
		defer space.Release()
	}
	return nil
}

func installFilter(p platform.Platform, forGPUs bool) error {
	_ = time.Local.String() // Loaded on first use, from a file.
	compiled, other, _ := bytes.Cut(compiledFilters, []byte("\n"))
	if forGPUs {
		compiled = other
	}
	var program precompiledseccomp.Program
	if err := json.Unmarshal(compiled, &program); err != nil {
		return err
	}
	// Rendering fails if these are not exactly the filter's variables.
	values := p.SeccompInfo().Variables()
	values["controller_fd"] = protocol.ControlFD
	values.SetUint64("self_pid", uint64(os.Getpid()))
	instructions, err := program.RenderInstructions(values)
	if err != nil {
		return err
	}
	return seccomp.SetFilter(instructions)
}

// limitMemory sets both what the guest is told and what it is held to.
func (s *sentry) limitMemory(bytes uint64) {
	usage.MinimumTotalMemoryBytes, usage.MaximumTotalMemoryBytes = bytes, bytes
	tmpfs.SetTotalHostMem(bytes)
	s.kernel.MemoryFile().SetLimit(bytes)
	volumefs.Cache.Resize(bytes)
}
