package backend

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/rootless"
)

// MicroVMOptions are the operator's settings for microVMs.
type MicroVMOptions struct {
	// Accel is protocol.KVM, which is the default, or protocol.TCG.
	Accel string
	// Assets returns the directory with QEMU and the kernel. A call takes minutes if that is missing or outdated.
	Assets func(context.Context) (string, error)
	// ProbeTimeout bounds the boot that shows whether KVM works.
	ProbeTimeout time.Duration
}

func (o MicroVMOptions) accel() string { return cmp.Or(o.Accel, protocol.KVM) }

// microVMs holds what is made only when the first microVM is asked for.
type microVMs struct {
	MicroVMOptions
	launcher lazy[*launcherClient]
	// dir is that of this build's runtime. It is set before that directory is made.
	dir    atomic.Value
	helper lazy[*savedMachine]
}

// vmPrefix begins the id of a microVM's runtime. The accelerator's name comes next.
const vmPrefix = "vm-"

const emulationRemedy = "; emulation, which is no security boundary, takes --microvm-accel=tcg"

func errNoMicroVMs(format string, values ...any) error {
	return errdefs.Field("isolation", "this server cannot run microVMs: "+format, values...)
}

// checkMicroVMs finds the obstacles that show without a trial.
func (r *Runtime) checkMicroVMs() error {
	switch {
	case runtime.GOARCH != "amd64":
		return errNoMicroVMs("they need an x86-64 host")
	case rootless.Is():
		return errNoMicroVMs("it runs without root")
	case r.vms.accel() == protocol.KVM && !hasKVMDevice():
		return errNoMicroVMs("its host has no /dev/kvm" + emulationRemedy)
	}
	return nil
}

func hasKVMDevice() bool {
	var device unix.Stat_t
	err := unix.Stat("/dev/kvm", &device)
	return err == nil && device.Rdev == unix.Mkdev(10, 232)
}

func (v *microVMs) isCurrent(dir string) bool { return v.dir.Load() == dir }

// prepareMicroVMs makes the runtime for this build and the present VM assets, and returns its launcher.
func (r *Runtime) prepareMicroVMs(ctx context.Context) (*launcherClient, error) {
	if err := r.checkMicroVMs(); err != nil {
		return nil, err
	}
	assets, err := r.vms.Assets(ctx)
	if err != nil {
		return nil, fmt.Errorf("assemble QEMU and the kernel: %w", err)
	}
	accel := r.vms.accel()
	hash := sha256.Sum256([]byte(r.current.id() + filepath.Base(assets)))
	dir := filepath.Join(r.runtimesDir, fmt.Sprintf("%s%s-%.8x", vmPrefix, accel, hash))
	r.vms.dir.Store(dir)
	err = makeRuntimeDir(dir, func(partial string) error { return fillMicroVMRuntime(partial, assets, accel) })
	if err != nil {
		return nil, fmt.Errorf("unpack the microVMs' runtime: %w", err)
	}
	launcher := r.launcherAt(dir)
	if accel == protocol.KVM {
		// Some hosts have the device, and still cannot run a kernel.
		err := r.probe(ctx, launcher)
		if err != nil && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, errNoMicroVMs("a trial under KVM failed (%.300v)"+emulationRemedy, err)
		}
	}
	r.background.run(r.refreshAssets)
	return launcher, nil
}

// probe boots, saves and restores a machine.
func (r *Runtime) probe(ctx context.Context, launcher *launcherClient) error {
	tooSlow := fmt.Errorf("it did not come up in %v", r.vms.ProbeTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, r.vms.ProbeTimeout, tooSlow)
	defer cancel()
	saved, err := r.bootAndSaveHelper(ctx, launcher)
	if err != nil {
		return err
	}
	defer saved.close()
	m, err := r.start(ctx, newHelperOptions(), saved)
	if err != nil {
		return err
	}
	_, err = m.Destroy()
	return err
}

// refreshAssets has newer VM assets built ahead, so that the next server need not wait for them.
func (r *Runtime) refreshAssets(ctx context.Context) {
	ticker := time.NewTicker(time.Hour)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_, _ = r.vms.Assets(ctx) // The build logs its progress, and the next server tries again.
		case <-ctx.Done():
			return
		}
	}
}
