package backend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
)

func (m *machine) Snapshot(ctx context.Context, options sandbox.SaveOptions) (sandbox.Snapshot, error) {
	saved, err := m.saveWithinLimits(ctx, options)
	if err != nil {
		return nil, err
	}
	return saved, nil
}

// saveWithinLimits raises the cgroup's limits by what the save needs.
func (m *machine) saveWithinLimits(ctx context.Context, options sandbox.SaveOptions) (*savedMachine, error) {
	if err := m.setLimits(limitsDuringSave(options.Resources)); err != nil {
		return nil, err
	}
	saved, err := m.save(ctx, options)
	if options.Resources.Isolation == sandbox.MicroVM {
		// This takes the room back, and allows for the new layer, which may have taken over pages that
		// were charged to another cgroup. It fails if the machine has ended, but the save is still good.
		_ = m.setLimits(hostLimits(options.Resources))
	}
	return saved, err
}

func (m *machine) save(ctx context.Context, options sandbox.SaveOptions) (*savedMachine, error) {
	m.saveMu.Lock()
	defer m.saveMu.Unlock()
	saved := &savedMachine{resources: options.Resources}
	saved.useLauncher(m.launcher)
	if err := m.requestSave(ctx, options, saved); err != nil {
		saved.close()
		return nil, err
	}
	if err := m.accept(saved); err != nil {
		saved.close()
		return nil, err
	}
	if saved.resources.GPUs > 0 {
		// A machine with GPUs saves only its files, and those need no GPU.
		_ = saved.state.Close()
		saved.state = nil
		saved.resources.GPUs = 0
	}
	return saved, nil
}

// requestSave fills saved with what the machine hands back, none of which is checked yet.
func (m *machine) requestSave(ctx context.Context, options sandbox.SaveOptions, saved *savedMachine) error {
	var sent fileSet
	defer sent.close()
	sent.addLive(m.id, m.runtime.scratchDir)
	state := sent.addMemory("ramet-state")
	manifest := sent.addMemory("ramet-manifest")
	if sent.err != nil {
		return sent.err
	}
	var kept fileSet
	saved.state = kept.addReadOnly(state)
	saved.manifest = kept.addReadOnly(manifest)
	if kept.err != nil {
		return kept.err
	}
	m.issued.dropClosed(m.openPaths)
	if err := m.issued.addLive(sent.files); err != nil {
		return err
	}
	reply, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpSave, Stay: options.Stay}, sent.descriptors()...)
	if err != nil {
		return typedSaveError(err)
	}
	if len(reply.fds) != savedImages+len(reply.Layers) {
		protocol.CloseAll(reply.fds)
		return errors.New("the sentry's layers did not all arrive")
	}
	saved.image = os.NewFile(uintptr(reply.fds[0]), "image")
	saved.agent = os.NewFile(uintptr(reply.fds[1]), "agent")
	for i, layer := range reply.Layers {
		saved.addLayer(layer, os.NewFile(uintptr(reply.fds[savedImages+i]), "layer"))
	}
	return nil
}

// typedSaveError recognizes a full disk. Only an error's text comes from a machine.
func typedSaveError(err error) error {
	if strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()) {
		return syscall.ENOSPC
	}
	return fmt.Errorf("save the sandbox: %w", err)
}

// accept checks all that a save has handed back, before any other sandbox gets it.
func (m *machine) accept(saved *savedMachine) error {
	files := saved.imagesAndLayers()
	returned, err := identifyAll(files, rolesOf(saved.layout))
	if err != nil {
		return err
	}
	if err := m.issued.check(returned, m.runtime.ownDirs()); err != nil {
		return err
	}
	for _, file := range append(files, saved.state, saved.manifest) {
		if err := makeImmutable(file); err != nil {
			return fmt.Errorf("a layer cannot be shared: %w", err)
		}
	}
	return m.issued.settle(returned)
}

// ownDirs returns the directories whose files a machine is given.
func (r *Runtime) ownDirs() []string {
	return []string{r.scratchDir, string(r.images), r.runtimesDir, filepath.Join(r.dataDir, snapshotsDir)}
}
