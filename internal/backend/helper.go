package backend

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// The host never mounts a microVM's disk. A helper does: a small microVM with no agent and no network.

var helperResources = sandbox.Resources{
	Isolation:    sandbox.MicroVM,
	CPUs:         1,
	MemoryMiB:    384,
	DiskMiB:      sandbox.MaxDiskMiB,
	MaxProcesses: sandbox.MinProcesses,
}

// newHelperOptions picks an id that no sandbox has, so the next server sweeps the helper if this server dies.
func newHelperOptions() sandbox.StartOptions {
	return sandbox.StartOptions{ID: "sbhelper" + strings.ToLower(rand.Text())}
}

// bootAndSaveHelper makes the snapshot from which helpers start.
func (r *Runtime) bootAndSaveHelper(ctx context.Context, launcher *launcherClient) (*savedMachine, error) {
	empty := &savedMachine{resources: helperResources, launcher: launcher, image: r.agentImage, agent: r.agentImage, isHelper: true}
	m, err := r.start(ctx, newHelperOptions(), empty)
	if err != nil {
		return nil, err
	}
	saved, err := m.saveWithinLimits(ctx, sandbox.SaveOptions{Resources: helperResources, Stay: true})
	_, destroyErr := m.Destroy()
	if err != nil {
		return nil, errors.Join(err, destroyErr)
	}
	saved.isHelper = true
	return saved, nil
}

func (r *Runtime) prepareHelper(ctx context.Context) (*savedMachine, error) {
	launcher, err := r.currentLauncher(ctx, sandbox.MicroVM)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*r.vms.ProbeTimeout)
	defer cancel()
	return r.bootAndSaveHelper(ctx, launcher)
}

// withHelper runs a helper that has its own memory and another snapshot's disk, for as long as use runs.
func (r *Runtime) withHelper(ctx context.Context, disk *savedMachine, use func(*machine) error) error {
	helper, err := r.vms.helper.get(ctx, r.background, r.prepareHelper)
	if err != nil {
		return err
	}
	combined := &savedMachine{
		resources: helper.resources,
		launcher:  helper.launcher,
		image:     helper.image,
		agent:     helper.agent,
		state:     helper.state,
		manifest:  disk.manifest,
		isHelper:  true,
	}
	memoryLayers, _ := helper.layerIndexes()
	for _, i := range memoryLayers {
		combined.addLayer(helper.layout[i], helper.layers[i])
	}
	_, diskLayers := disk.layerIndexes()
	for _, i := range diskLayers {
		combined.addLayer(disk.layout[i], disk.layers[i])
	}
	m, err := r.start(ctx, newHelperOptions(), combined)
	if err != nil {
		return err
	}
	err = use(m)
	_, destroyErr := m.Destroy()
	return errors.Join(err, destroyErr)
}

// scrubDisk replaces the disk of a microVM's snapshot by one that has lost its free blocks and its journal.
func (r *Runtime) scrubDisk(ctx context.Context, target *savedMachine) error {
	return r.withHelper(ctx, target, func(m *machine) error {
		if _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpScrub}); err != nil {
			return errdefs.New(errdefs.BadSnapshot, "the sandbox's disk cannot be cleared of deleted data: %.300v; an export with memory takes the disk as it is", err)
		}
		saved, err := m.saveWithinLimits(ctx, sandbox.SaveOptions{Resources: helperResources, Stay: true})
		if err != nil {
			return err
		}
		defer saved.close()
		scrubbed, err := saved.clone(filesOnly)
		if err != nil {
			return err
		}
		// After the swap, this closes the old disk.
		defer scrubbed.close()
		target.manifest, scrubbed.manifest = scrubbed.manifest, target.manifest
		target.layers, scrubbed.layers = scrubbed.layers, target.layers
		target.layout, scrubbed.layout = scrubbed.layout, target.layout
		return nil
	})
}

// listDisk writes a manifest of format 1 for the disk of a microVM's snapshot.
func (r *Runtime) listDisk(ctx context.Context, saved *savedMachine, manifest io.Writer) error {
	return r.withHelper(ctx, saved, func(m *machine) error {
		fromGuest, toGuest, err := m.Channel()
		if err != nil {
			return err
		}
		defer toGuest.Close()
		defer fromGuest.Close()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		stop := context.AfterFunc(ctx, m.Kill)
		defer stop()
		// The helper replies only once all of the manifest has been read.
		r.background.run(func(context.Context) {
			if _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpManifest}); err != nil {
				cancel(errdefs.New(errdefs.BadSnapshot, "the sandbox's disk cannot be read: %.300v", err))
			}
		})
		return copyManifest(ctx, manifest, fromGuest)
	})
}

// copyManifest parses a manifest as it passes, to check it and to find its end.
func copyManifest(ctx context.Context, to io.Writer, from io.Reader) error {
	limited := &io.LimitedReader{R: helperOutput{from}, N: fsdiff.MaxManifestBytes}
	err := snapshot.ReadManifest(bufio.NewReader(io.TeeReader(limited, to)), func(snapshot.Entry) {})
	if limited.N == 0 {
		return fsdiff.ErrManifestTooLarge
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// helperOutput makes EOF an error, since a manifest that is cut short between two entries would pass for whole.
type helperOutput struct{ channel io.Reader }

func (h helperOutput) Read(p []byte) (int, error) {
	n, err := h.channel.Read(p)
	if errors.Is(err, io.EOF) {
		return n, errors.New("its helper has ended")
	}
	return n, err
}
