package test

import (
	"context"
	"path/filepath"
	"testing"

	"ramet/internal/app/server"
	"ramet/internal/backend"
	"ramet/internal/backend/backendtest"
	"ramet/internal/backend/gpu"
	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
)

// TestRealBackend runs the suite that the fake back end passes too. Under make test-microvm it runs on microVMs.
func TestRealBackend(t *testing.T) {
	dataDir := newTestServer(t).dataDir // No server starts, but the check for leaks applies.
	image, err := builtin.Install(builtin.Base.Cached(), filepath.Join(dataDir, "images"))
	must(t, err)
	gpus, err := gpu.Open(gpu.Options{}, filepath.Join(dataDir, "gpus"))
	must(t, err)
	t.Cleanup(gpus.Close)
	cgroups, err := cgroup.Open("", server.CgroupName(dataDir), 4<<30)
	must(t, err)
	t.Cleanup(func() { must(t, cgroups.RemoveIfEmpty()) })

	microVMs := backend.MicroVMOptions{
		Accel:        accel,
		ProbeTimeout: patience,
		Assets:       func(ctx context.Context) (string, error) { return builtin.MicroVMKit.Image(ctx, showBuild) },
	}
	var runtime *backend.Runtime
	closeRuntime := func() {
		if runtime != nil {
			must(t, runtime.Close())
		}
	}
	t.Cleanup(closeRuntime)
	open := func() (sandbox.Runtime, sandbox.SnapshotStore) {
		closeRuntime()
		runtime, err = backend.Open(dataDir, cgroups, microVMs, gpus)
		must(t, err)
		return runtime, runtime.Snapshots()
	}

	backendtest.Run(t, backendtest.Backend{Open: open, Image: image, Isolation: isolation})
}
