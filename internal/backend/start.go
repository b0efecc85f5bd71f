package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/storage/diskmeta"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/errdefs"
)

// Boot implements sandbox.Runtime.
func (b *Runtime) Boot(ctx context.Context, id string, image string, shape sandbox.Resources) (sandbox.Machine, error) {
	if err := b.install(); err != nil {
		return nil, err
	}
	file, err := os.Open(image)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return b.Restore(ctx, sandbox.StartOptions{ID: id}, &snapshot{shape: shape, image: file, agent: b.agentImage})
}

// Prestart implements sandbox.Runtime.
func (b *Runtime) Prestart(ctx context.Context, start sandbox.StartOptions, shape sandbox.Resources) (sandbox.Machine, error) {
	launcher, err := b.currentLauncher(ctx, shape.Isolation)
	if err != nil {
		return nil, err
	}
	m, err := b.spawn(start, launcher, shape)
	if err != nil {
		return nil, err
	}
	if _, _, err := m.call(ctx, sized(protocol.OpWarm, shape)); err != nil {
		return nil, m.failed(protocol.OpWarm, err)
	}
	return m, nil
}

func (b *Runtime) spawn(start sandbox.StartOptions, launcher *launcherClient, shape sandbox.Resources) (*machine, error) {
	group, err := b.cgroups.Create(start.ID, hostLimits(shape))
	if err != nil {
		return nil, err
	}
	var spawned []int
	gpus, devices, err := b.takeGPUs(start.ID, shape)
	if err == nil {
		spawned, err = launcher.spawn(start.ID, shape.CPUs, group, devices)
	}
	if err != nil {
		_, destroyErr := b.remainsOf(start.ID).Destroy()
		return nil, errors.Join(err, destroyErr)
	}
	m := newMachine(start.ID, b, launcher, spawned[:protocol.HeldFiles])
	m.guestEnds, m.gpus = spawned[protocol.HeldFiles:], gpus
	if start.Spawned != nil {
		start.Spawned(m)
	}
	return m, nil
}

func (b *Runtime) spareOrSpawn(ctx context.Context, start sandbox.StartOptions, from *snapshot, shape sandbox.Resources) (*machine, error) {
	if from.isHelper { // The probe cannot wait for its own result.
		return b.spawn(start, from.launcher, shape)
	}
	current, err := b.currentLauncher(ctx, shape.Isolation)
	if err != nil {
		return nil, err
	}
	launcher := current
	if from.state != nil {
		launcher = from.launcher
	}
	if launcher.isEmulated() && !current.isEmulated() {
		return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's memory runs only with --microvm-accel=tcg; it can be resumed with its files only")
	}
	if start.Prestarted != nil && launcher == current && shape.GPUs == 0 {
		if m, ok := start.Prestarted(shape).(*machine); ok {
			if m.alive() && m.group.SetLimits(hostLimits(shape)) == nil {
				return m, nil
			}
			_, _ = m.Destroy() // What is left of it is swept at the next start.
		}
	}
	return b.spawn(start, launcher, shape)
}

// failed destroys a machine that could not be started.
func (m *machine) failed(op protocol.SentryOp, err error) error {
	death, destroyErr := m.Destroy()
	return errors.Join(fmt.Errorf("%s a machine: %w %s", op, err, death.Log), destroyErr)
}

// Restore implements sandbox.Runtime.
func (b *Runtime) Restore(ctx context.Context, start sandbox.StartOptions, saved sandbox.Snapshot) (sandbox.Machine, error) {
	from := saved.(*snapshot)
	if from.state == nil && from.shape.Isolation == sandbox.MicroVM && b.accel() == protocol.TCG {
		// An emulated boot stalls once in some hundreds. It has changed nothing yet, so it can be begun again.
		first, cancel := context.WithTimeout(ctx, 45*time.Second)
		defer cancel()
		if m, err := b.restore(first, start, from); err == nil {
			return m, nil
		} else if first.Err() == nil || ctx.Err() != nil {
			return nil, err
		}
	}
	if from.state == nil && from.shape.Isolation != sandbox.MicroVM && from.manifest != nil && !diskmeta.IsManifest(from.manifest) {
		upgraded, err := b.upgrade(ctx, from)
		if err != nil {
			return nil, err
		}
		defer upgraded.Close() //nolint:errcheck // It cannot fail.
		from = upgraded
	}
	m, err := b.restore(ctx, start, from)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (b *Runtime) restore(ctx context.Context, start sandbox.StartOptions, from *snapshot) (_ *machine, err error) {
	shape, isVM := from.shape, from.shape.Isolation == sandbox.MicroVM
	if isVM && from.state == nil { // It could not be resized afterwards.
		shape.CPUs, shape.MemoryMiB = cmp.Or(start.Wanted.CPUs, shape.CPUs), cmp.Or(start.Wanted.MemoryMiB, shape.MemoryMiB)
	}
	shape.GPUs = max(shape.GPUs, start.Wanted.GPUs)
	m, err := b.spareOrSpawn(ctx, start, from, shape)
	if err != nil {
		return nil, err
	}
	guestEnds := m.takeGuestEnds()
	defer protocol.CloseAll(guestEnds)
	request := sized(protocol.OpBoot, shape)
	request.Layers, request.Helper = from.layout, from.isHelper
	defer func() {
		if err != nil {
			err = m.failed(request.Op, err)
		}
	}()
	var files fileSet
	defer files.close()
	files.addLive(m.id, b.scratchDir)
	inUse(files.addReadOnly(from.image))
	files.addReadOnly(from.agent)
	if from.state != nil {
		request.Op = protocol.OpRestore
		request.IsCopy = start.IsCopy
		files.addReadOnly(from.state)
	}
	if from.manifest != nil && (isVM || from.state == nil) {
		files.addReadOnly(from.manifest)
	}
	for _, layer := range from.layers {
		files.addReadOnly(layer)
	}
	if request.ImageParts = len(b.addParts(&files, from.image)); files.err != nil {
		return nil, files.err
	} else if err := b.addGPUs(ctx, m, &request, &files); err != nil {
		return nil, err
	}
	if err := m.issued.addLive(files.files); err != nil {
		return nil, err
	}
	if err := m.issued.add(slices.Concat([]*os.File{from.image, from.agent}, from.layers), rolesOf(from.layout)); err != nil {
		return nil, err
	}
	fds := slices.Insert(files.descriptors(), protocol.FileChannelIn, guestEnds...)
	if _, _, err := m.call(ctx, request, fds...); err != nil {
		if reason, unreadable := strings.CutPrefix(err.Error(), "mounts: manifest: "); unreadable {
			err = errdefs.New(errdefs.BadSnapshot, "the snapshot's manifest cannot be used: %s", reason)
		} else if _, reason, unknown := strings.Cut(err.Error(), protocol.BadDriver); unknown {
			err = errdefs.Field("gpus", "%.1000s", reason)
		}
		return nil, err
	}
	return m, nil
}

// hostLimits are the backstops. The sentry holds the guest to its own, lower,
// limits and reports them properly; reaching one of these ends the sandbox.
func hostLimits(shape sandbox.Resources) cgroup.Limits {
	if shape.Isolation == sandbox.MicroVM {
		const qemuMemory = 384 << 20 // with the code that an emulator has translated
		ram := int64(protocol.GuestRAM(uint64(shape.MemoryMiB) << 20))
		return cgroup.Limits{CPUs: shape.CPUs, MemoryBytes: ram + ram/128 + qemuMemory, Tasks: 200 + shape.CPUs}
	}
	const (
		sentryMemory     = 128 << 20
		memoryPerProcess = 512 << 10 // its stub's threads and page tables
		memoryPerFile    = 2 << 10   // of those that are open, watched, or in /dev/shm
	)
	return cgroup.Limits{
		CPUs:        shape.CPUs,
		MemoryBytes: int64(shape.MemoryMiB)<<20 + sentryMemory + int64(shape.MaxProcesses)*memoryPerProcess + int64(shape.MaxFiles())*memoryPerFile,
		Tasks:       4*shape.MaxProcesses + 200 + 8*shape.CPUs,
	}
}
