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
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/errdefs"
)

// Boot implements sandbox.Runtime.
func (r *Runtime) Boot(ctx context.Context, id, image string, resources sandbox.Resources) (sandbox.Machine, error) {
	if err := r.install(); err != nil {
		return nil, err
	}
	file, err := os.Open(image)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	empty := &savedMachine{resources: resources, image: file, agent: r.agentImage}
	return r.Restore(ctx, sandbox.StartOptions{ID: id}, empty)
}

// Prestart implements sandbox.Runtime.
func (r *Runtime) Prestart(ctx context.Context, options sandbox.StartOptions, resources sandbox.Resources) (sandbox.Machine, error) {
	launcher, err := r.currentLauncher(ctx, resources.Isolation)
	if err != nil {
		return nil, err
	}
	m, err := r.spawn(options, launcher, resources)
	if err != nil {
		return nil, err
	}
	if _, err := m.call(ctx, requestWithSizes(protocol.OpWarm, resources)); err != nil {
		return nil, m.abortStart(protocol.OpWarm, err)
	}
	return m, nil
}

// Restore implements sandbox.Runtime.
func (r *Runtime) Restore(ctx context.Context, options sandbox.StartOptions, snapshot sandbox.Snapshot) (sandbox.Machine, error) {
	from := snapshot.(*savedMachine)
	if from.needsUpgrade() {
		upgraded, err := from.upgrade(ctx, r.scratchDir)
		if err != nil {
			return nil, err
		}
		defer upgraded.close()
		from = upgraded
	}
	start := r.start
	if from.isMicroVM() && !from.HasMemory() && r.vms.accel() == protocol.TCG {
		start = r.startWithRetry
	}
	m, err := start(ctx, options, from)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// startWithRetry is for an emulated boot, which stalls once in some hundreds. A stalled boot has changed nothing yet.
func (r *Runtime) startWithRetry(ctx context.Context, options sandbox.StartOptions, from *savedMachine) (*machine, error) {
	firstTry, cancel := context.WithTimeout(ctx, 45*time.Second)
	defer cancel()
	m, err := r.start(firstTry, options, from)
	stalled := err != nil && firstTry.Err() != nil && ctx.Err() == nil
	if !stalled {
		return m, err
	}
	return r.start(ctx, options, from)
}

// start restores a machine that has saved memory, and boots any other.
func (r *Runtime) start(ctx context.Context, options sandbox.StartOptions, from *savedMachine) (*machine, error) {
	resources := from.resources
	if from.isMicroVM() && !from.HasMemory() {
		// A microVM cannot be resized once it has booted.
		resources.CPUs = cmp.Or(options.Wanted.CPUs, resources.CPUs)
		resources.MemoryMiB = cmp.Or(options.Wanted.MemoryMiB, resources.MemoryMiB)
	}
	resources.GPUs = max(resources.GPUs, options.Wanted.GPUs)
	m, err := r.emptyMachineFor(ctx, options, from, resources)
	if err != nil {
		return nil, err
	}
	request := requestWithSizes(protocol.OpBoot, resources)
	request.Layers = from.layout
	request.Helper = from.isHelper
	if from.HasMemory() {
		request.Op = protocol.OpRestore
		request.IsCopy = options.IsCopy
	}
	if err := r.load(ctx, m, request, from); err != nil {
		return nil, m.abortStart(request.Op, err)
	}
	return m, nil
}

// emptyMachineFor takes a prestarted machine if one fits, and spawns one otherwise.
func (r *Runtime) emptyMachineFor(ctx context.Context, options sandbox.StartOptions, from *savedMachine, resources sandbox.Resources) (*machine, error) {
	if from.isHelper {
		// The trial of KVM starts helpers, and currentLauncher would wait for that trial's result.
		return r.spawn(options, from.launcher, resources)
	}
	current, err := r.currentLauncher(ctx, resources.Isolation)
	if err != nil {
		return nil, err
	}
	launcher := current
	if from.HasMemory() {
		launcher = from.launcher
	}
	if launcher.isEmulated() && !current.isEmulated() {
		return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's memory runs only with --microvm-accel=tcg; it can be resumed with its files only")
	}
	if launcher == current && resources.GPUs == 0 {
		if m := takePrestarted(options, resources); m != nil {
			return m, nil
		}
	}
	return r.spawn(options, launcher, resources)
}

// takePrestarted returns nil if the caller has no usable machine to offer.
func takePrestarted(options sandbox.StartOptions, resources sandbox.Resources) *machine {
	if options.Prestarted == nil {
		return nil
	}
	m, ok := options.Prestarted(resources).(*machine)
	if !ok {
		return nil
	}
	if !m.alive() || m.group.ChangeLimits(hostLimits(resources)) != nil {
		_, _ = m.Destroy() // The next server sweeps whatever is left.
		return nil
	}
	return m
}

// spawn starts a machine's process, which then waits for its first request.
func (r *Runtime) spawn(options sandbox.StartOptions, launcher *launcherClient, resources sandbox.Resources) (*machine, error) {
	group, err := r.cgroups.Create(options.ID, hostLimits(resources))
	if err != nil {
		return nil, err
	}
	m, err := r.spawnIn(group, options.ID, launcher, resources)
	if err != nil {
		_, destroyErr := r.orphan(options.ID).Destroy()
		return nil, errors.Join(err, destroyErr)
	}
	if options.Spawned != nil {
		options.Spawned(m)
	}
	return m, nil
}

func (r *Runtime) spawnIn(group cgroup.Group, id string, launcher *launcherClient, resources sandbox.Resources) (*machine, error) {
	gpus, devices, err := r.takeGPUs(id, resources.GPUs)
	if err != nil {
		return nil, err
	}
	files, err := launcher.spawn(id, resources.CPUs, group, devices)
	if err != nil {
		return nil, err
	}
	m := r.newMachine(id, launcher, files[:protocol.HeldFiles])
	m.guestEnds = files[protocol.HeldFiles:]
	m.gpuMinors = gpus
	return m, nil
}

// load sends an empty machine its Boot or Restore, with the files in the order that package protocol gives.
func (r *Runtime) load(ctx context.Context, m *machine, request protocol.SentryRequest, from *savedMachine) error {
	guestEnds := m.takeGuestEnds()
	defer protocol.CloseAll(guestEnds)
	var files fileSet
	defer files.close()
	files.addLive(m.id, r.scratchDir)
	pinImage(files.addReadOnly(from.image))
	files.addReadOnly(from.agent)
	if from.HasMemory() {
		files.addReadOnly(from.state)
	}
	// A sentry's state has all that its manifest would say.
	if from.manifest != nil && (from.isMicroVM() || !from.HasMemory()) {
		files.addReadOnly(from.manifest)
	}
	for _, layer := range from.layers {
		files.addReadOnly(layer)
	}
	form, err := r.prepareImageFor(m.launcher, from.image)
	if err != nil {
		return err
	}
	parts := r.images.addParts(&files, from.image, form)
	request.ImageParts = len(parts.Files)
	request.MappedParts = parts.Mapped
	request.ImageName = parts.Image
	request.ReportsReads = len(parts.Mapped) > 0 && r.starts.add(parts.Image)
	m.imageName.Store(new(parts.Image))
	if files.err != nil {
		return files.err
	}
	if err := r.addGPUs(ctx, m.gpuMinors, &request, &files); err != nil {
		return err
	}
	if err := m.issued.addLive(files.files); err != nil {
		return err
	}
	if err := m.issued.add(from.imagesAndLayers(), rolesOf(from.layout)); err != nil {
		return err
	}
	fds := slices.Insert(files.descriptors(), protocol.FileChannelIn, guestEnds...)
	if _, err := m.call(ctx, request, fds...); err != nil {
		return typedStartError(err)
	}
	return nil
}

// typedStartError recognizes the failures that are the caller's to mend. Only an error's text comes from a machine.
func typedStartError(err error) error {
	if reason, ok := strings.CutPrefix(err.Error(), "mounts: manifest: "); ok {
		return errdefs.New(errdefs.BadSnapshot, "the snapshot's manifest cannot be used: %s", reason)
	}
	if _, reason, ok := strings.Cut(err.Error(), protocol.BadDriver); ok {
		return errdefs.Field("gpus", "%.1000s", reason)
	}
	return err
}

// abortStart destroys a machine that could not be started, and adds its log to the error.
func (m *machine) abortStart(op protocol.SentryOp, err error) error {
	death, destroyErr := m.Destroy()
	return errors.Join(fmt.Errorf("%s a machine: %w %s", op, err, death.Log), destroyErr)
}
