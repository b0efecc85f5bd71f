package backend

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/rootless"
)

// MicroVMOptions are the operator's settings.
type MicroVMOptions struct {
	// Accel is protocol.KVM, which is the default, or protocol.TCG.
	Accel string
	// Kit returns the directory with QEMU and the kernel. A call takes minutes if that is missing or outdated.
	Kit func(context.Context) (string, error)
	// ProbeTimeout bounds the boot that shows whether KVM works.
	ProbeTimeout time.Duration
}

// microVMs is what is made when the first is asked for.
type microVMs struct {
	MicroVMOptions
	runtime lasting[*launcherClient]
	// helper is a saved machine with no agent, which lists a disk's files.
	helper lasting[*snapshot]
}

// vmPrefix begins the id of a microVM's runtime, whose next part is its accelerator.
const vmPrefix = "vm-"

func (l *launcherClient) id() string { return filepath.Base(l.dir) }

func (l *launcherClient) isEmulated() bool { return strings.HasPrefix(l.id(), vmPrefix+protocol.TCG) }

// Offer implements sandbox.Runtime.
func (b *Runtime) Offer(ctx context.Context, isolation string) error {
	_, err := b.currentLauncher(ctx, isolation)
	return err
}

func (b *Runtime) currentLauncher(ctx context.Context, isolation string) (*launcherClient, error) {
	if err := b.install(); err != nil {
		return nil, err
	}
	if isolation != sandbox.MicroVM {
		return b.current, nil
	}
	return b.vms.runtime.get(ctx, b, b.prepareMicroVMs)
}

func noMicroVMs(format string, values ...any) error {
	return errdefs.Field("isolation", "this server cannot run microVMs: "+format, values...)
}

const emulationRemedy = "; emulation, which is no security boundary, takes --microvm-accel=tcg"

func (b *Runtime) accel() string { return cmp.Or(b.vms.Accel, protocol.KVM) }

func (b *Runtime) checkMicroVMs() error {
	var device unix.Stat_t
	if runtime.GOARCH != "amd64" {
		return noMicroVMs("they need an x86-64 host")
	} else if rootless.Is() {
		return noMicroVMs("it runs without root")
	} else if b.accel() == protocol.KVM && (unix.Stat("/dev/kvm", &device) != nil || device.Rdev != unix.Mkdev(10, 232)) {
		return noMicroVMs("its host has no /dev/kvm" + emulationRemedy)
	}
	return nil
}

func (b *Runtime) prepareMicroVMs(ctx context.Context) (*launcherClient, error) {
	accel := b.accel()
	if err := b.checkMicroVMs(); err != nil {
		return nil, err
	}
	kit, err := b.vms.Kit(ctx)
	if err != nil {
		return nil, fmt.Errorf("assemble QEMU and the kernel: %w", err)
	}
	dir := filepath.Join(b.runtimesDir, fmt.Sprintf("%s%s-%.8x", vmPrefix, accel, sha256.Sum256([]byte(b.current.id()+filepath.Base(kit)))))
	if err := unpackRuntime(dir, func(partial string) error { return fillMicroVM(partial, kit, accel) }); err != nil {
		return nil, fmt.Errorf("unpack the microVMs' runtime: %w", err)
	}
	launcher := b.launcherAt(dir)
	if accel == protocol.KVM { // Some hosts have the device, and still cannot run a kernel.
		probing, cancel := context.WithTimeoutCause(ctx, b.vms.ProbeTimeout, fmt.Errorf("it did not come up in %v", b.vms.ProbeTimeout))
		defer cancel()
		if err := b.probe(probing, launcher); err != nil {
			return nil, cmp.Or(ctx.Err(), noMicroVMs("a trial under KVM failed (%.300v)"+emulationRemedy, err))
		}
	}
	b.tasks.Go(b.keepKitFresh)
	return launcher, nil
}

// keepKitFresh has a newer kit built ahead, so that the next server need not wait for it.
func (b *Runtime) keepKitFresh() {
	for ticks := time.Tick(time.Hour); ; {
		select {
		case <-ticks:
			_, _ = b.vms.Kit(b.ctx) // It logs its progress, and the next server tries again.
		case <-b.ctx.Done():
			return
		}
	}
}

// probe boots, saves and restores a machine.
func (b *Runtime) probe(ctx context.Context, launcher *launcherClient) error {
	saved, err := b.saveHelper(ctx, launcher)
	if err != nil {
		return err
	}
	m, err := b.restore(ctx, sandbox.StartOptions{ID: helperID()}, saved)
	if err == nil {
		_, err = m.Destroy()
	}
	return errors.Join(err, saved.Close())
}

var helperShape = sandbox.Resources{Isolation: sandbox.MicroVM, CPUs: 1, MemoryMiB: 384, DiskMiB: sandbox.MaxDiskMiB, MaxProcesses: sandbox.MinProcesses}

// helperID is of no sandbox, so the next start sweeps the machine if this server dies.
func helperID() string { return "sbhelper" + strings.ToLower(rand.Text()) }

func (b *Runtime) saveHelper(ctx context.Context, launcher *launcherClient) (*snapshot, error) {
	m, err := b.restore(ctx, sandbox.StartOptions{ID: helperID()}, &snapshot{shape: helperShape, launcher: launcher, image: b.agentImage, agent: b.agentImage, isHelper: true})
	if err != nil {
		return nil, err
	}
	saved, err := m.Snapshot(ctx, sandbox.SaveOptions{Resources: helperShape, Stay: true})
	if _, destroyErr := m.Destroy(); err != nil {
		return nil, errors.Join(err, destroyErr)
	}
	saved.(*snapshot).isHelper = true
	return saved.(*snapshot), nil
}
