package backend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
)

// snapshot is all that a sentry starts from. Its files are immutable.
type snapshot struct {
	shape sandbox.Resources
	// launcher is of the runtime that can load state. Without one, the current runtime boots it.
	launcher     *launcherClient
	image, agent *os.File
	// With no state it is booted, on the files of the manifest if there is one.
	state, manifest *os.File
	layout          []protocol.Layer
	layers          []*os.File
	// parts are the image's, and a microVM's real manifest, once a tree has needed them.
	parts    fileSet
	isHelper bool
}

func (s *snapshot) Resources() sandbox.Resources { return s.shape }

func (s *snapshot) HasMemory() bool { return s.state != nil }

func (s *snapshot) Clone(filesOnly bool) (sandbox.Snapshot, error) {
	clone, err := s.clone(filesOnly)
	if err != nil {
		return nil, err
	}
	return clone, nil
}

func (s *snapshot) clone(filesOnly bool) (*snapshot, error) {
	var files fileSet
	again := func(file *os.File) *os.File {
		if file == nil {
			return nil
		}
		return files.addReadOnly(file)
	}
	clone := &snapshot{shape: s.shape, launcher: s.launcher, image: inUse(again(s.image)), agent: again(s.agent), manifest: again(s.manifest)}
	if !filesOnly {
		clone.state = again(s.state)
	}
	for i, layer := range s.layout {
		if layer.Disk || !filesOnly {
			clone.layers, clone.layout = append(clone.layers, again(s.layers[i])), append(clone.layout, layer)
		}
	}
	if files.err != nil {
		files.close()
		return nil, files.err
	}
	return clone, nil
}

func (s *snapshot) Close() error {
	s.parts.close()
	for _, file := range append([]*os.File{s.image, s.agent, s.state, s.manifest}, s.layers...) {
		_ = file.Close() // It may be nil, and was only read.
	}
	return nil
}

func (m *machine) Snapshot(ctx context.Context, options sandbox.SaveOptions) (sandbox.Snapshot, error) {
	if err := m.makeRoomToSave(options.Resources); err != nil {
		return nil, err
	}
	if options.Resources.Isolation == sandbox.MicroVM {
		// This takes the room back, and allows for the new layer, which may have taken over pages that were charged to another.
		defer func() { _ = m.limitFor(options.Resources) }() // If the machine has ended, its save is still good.
	}
	return m.save(ctx, options)
}

func (m *machine) save(ctx context.Context, options sandbox.SaveOptions) (_ sandbox.Snapshot, err error) {
	m.saveMu.Lock()
	defer m.saveMu.Unlock()
	var sent, kept fileSet
	defer sent.close()
	sent.addLive(m.id, m.backend.scratchDir)
	state, manifest := sent.add(memoryFile("ramet-state")), sent.add(memoryFile("ramet-manifest"))
	if sent.err != nil {
		return nil, sent.err
	}
	s := &snapshot{shape: options.Resources, launcher: m.launcher, state: kept.addReadOnly(state), manifest: kept.addReadOnly(manifest)}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if kept.err != nil {
		return nil, kept.err
	}
	m.issued.dropClosed(m.openPaths)
	if err := m.issued.addLive(sent.files); err != nil {
		return nil, err
	}
	reply, fds, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpSave, Stay: options.Stay}, sent.descriptors()...)
	if err != nil && strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()) {
		return nil, syscall.ENOSPC // Only its text comes from the sentry.
	} else if err != nil {
		return nil, fmt.Errorf("save the sandbox: %w", err)
	}
	if len(fds) != 2+len(reply.Layers) {
		protocol.CloseAll(fds)
		return nil, errors.New("the sentry's layers did not all arrive")
	}
	var files []*os.File
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "layer"))
	}
	s.image, s.agent, s.layers, s.layout = files[0], files[1], files[2:], reply.Layers
	if err := m.accept(s); err != nil {
		return nil, err
	}
	if s.shape.GPUs > 0 { // It has only the files, which need none.
		_ = s.state.Close()
		s.state, s.shape.GPUs = nil, 0
	}
	return s, nil
}

// accept checks all that a save has handed back, before any other sandbox gets it.
func (m *machine) accept(s *snapshot) error {
	files := slices.Concat([]*os.File{s.image, s.agent}, s.layers)
	returned, err := identifyAll(files, rolesOf(s.layout))
	if err != nil {
		return err
	}
	if err := m.issued.check(returned, m.backend.ownDirs()); err != nil {
		return err
	}
	for _, file := range append(files, s.state, s.manifest) {
		if err := makeImmutable(file); err != nil {
			return fmt.Errorf("a layer cannot be shared: %w", err)
		}
	}
	return m.issued.settle(returned)
}

// ownDirs are those whose files a machine is given.
func (b *Runtime) ownDirs() []string {
	return []string{b.scratchDir, b.imagesDir, b.runtimesDir, filepath.Join(filepath.Dir(b.scratchDir), "snapshots")}
}

func (m *machine) Continue(ctx context.Context) error {
	_, _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpContinue})
	return err
}
