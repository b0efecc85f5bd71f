// Package gvisor is the default back end: each sandbox is a gVisor sentry in a
// jail and a cgroup of its own.
//
// It does not link gVisor. It unpacks the runtime that the binary carries, has
// that runtime's launcher start sentries, and speaks package protocol to both.
package gvisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ramet/internal/backend/gvisor/protocol"
	"ramet/internal/cgroup"
	"ramet/internal/fault"
	"ramet/internal/sandbox"
	shelf "ramet/internal/snapshot"
)

// Backend implements sandbox.Backend.
type Backend struct {
	runtimesDir string
	scratchDir  string
	imagesDir   string
	shelf       *shelf.Shelf
	cgroups     *cgroup.Tree
	agentImage  *os.File
	current     *launcherClient
	// older are the launchers of earlier builds that still have sandboxes or snapshots.
	older []*launcherClient
}

// Open unpacks the runtime under dataDir. Recover must be called next.
func Open(dataDir string, cgroups *cgroup.Tree) (*Backend, error) {
	id, err := RuntimeID()
	if err != nil {
		return nil, err
	}
	b := &Backend{runtimesDir: filepath.Join(dataDir, "runtimes"), scratchDir: filepath.Join(dataDir, "scratch"), cgroups: cgroups}
	b.imagesDir = filepath.Join(dataDir, "images")
	if b.shelf, err = shelf.Open(filepath.Join(dataDir, "snapshots")); err != nil {
		return nil, err
	}
	b.current = newLauncherClient(filepath.Join(b.runtimesDir, id), cgroups)
	if err := errors.Join(os.RemoveAll(b.scratchDir), os.MkdirAll(b.scratchDir, 0o700), unpackRuntime(b.current.dir)); err != nil {
		return nil, fmt.Errorf("unpack the runtime: %w", err)
	}
	if b.agentImage, err = os.Open(filepath.Join(b.current.dir, agentFile)); err != nil {
		return nil, err
	}
	return b, nil
}

// Shelf is where it keeps snapshots.
func (b *Backend) Shelf() *shelf.Shelf { return b.shelf }

// Recover implements sandbox.Backend.
func (b *Backend) Recover() ([]sandbox.Machine, error) {
	runtimes, err := os.ReadDir(b.runtimesDir)
	if err != nil {
		return nil, err
	}
	needed, sure := b.runtimesInUse()
	machines := make(map[string]sandbox.Machine)
	for _, runtime := range runtimes {
		dir, launcher := filepath.Join(b.runtimesDir, runtime.Name()), b.current
		if dir != launcher.dir {
			launcher = newLauncherClient(dir, b.cgroups)
		}
		held, err := launcher.recover()
		if err != nil {
			return nil, err
		}
		for id, files := range held {
			machines[id] = newMachine(id, b, launcher, files)
		}
		switch {
		case launcher == b.current:
		case len(held) > 0 || !sure || slices.Contains(needed, runtime.Name()):
			b.older = append(b.older, launcher)
		default:
			launcher.close()
			if err := os.RemoveAll(dir); err != nil {
				return nil, err
			}
		}
	}
	for _, id := range b.cgroups.IDs() {
		if machines[id] == nil {
			machines[id] = remains{id: id, group: b.cgroups.Group(id)}
		}
	}
	return slices.Collect(maps.Values(machines)), nil
}

// Boot implements sandbox.Backend.
func (b *Backend) Boot(ctx context.Context, id string, image string, shape sandbox.Shape) (sandbox.Machine, error) {
	file, err := os.Open(image)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return b.Restore(ctx, sandbox.Start{ID: id}, &snapshot{shape: shape, launcher: b.current, image: file, agent: b.agentImage})
}

// Spawn implements sandbox.Backend.
func (b *Backend) Spawn(ctx context.Context, start sandbox.Start, cpus int) (sandbox.Machine, error) {
	m, err := b.spawn(start, b.current, sandbox.Shape{CPUs: cpus})
	if err != nil {
		return nil, err
	}
	if _, _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpWarm}); err != nil {
		return nil, m.failed(protocol.OpWarm, err)
	}
	return m, nil
}

func (b *Backend) spawn(start sandbox.Start, launcher *launcherClient, shape sandbox.Shape) (*machine, error) {
	group, err := b.cgroups.Create(start.ID, hostLimits(shape))
	if err != nil {
		return nil, err
	}
	spawned, err := launcher.spawn(start.ID, shape.CPUs, group)
	if err != nil {
		return nil, errors.Join(err, group.Destroy())
	}
	m := newMachine(start.ID, b, launcher, spawned[:protocol.HeldFiles])
	m.guestEnds = spawned[protocol.HeldFiles:]
	if start.Spawned != nil {
		start.Spawned(m)
	}
	return m, nil
}

func (b *Backend) spareOrSpawn(start sandbox.Start, from *snapshot) (*machine, error) {
	if start.Spare != nil && from.launcher == b.current {
		if m, ok := start.Spare(from.shape.CPUs).(*machine); ok {
			if m.alive() && m.group.SetLimits(hostLimits(from.shape)) == nil {
				return m, nil
			}
			_, _ = m.Destroy() // What is left of it is swept at the next start.
		}
	}
	return b.spawn(start, from.launcher, from.shape)
}

// failed destroys a machine that could not be started.
func (m *machine) failed(op protocol.SentryOp, err error) error {
	death, destroyErr := m.Destroy()
	return errors.Join(fmt.Errorf("%s a sentry: %w %s", op, err, death.Log), destroyErr)
}

// Restore implements sandbox.Backend.
func (b *Backend) Restore(ctx context.Context, start sandbox.Start, saved sandbox.Snapshot) (_ sandbox.Machine, err error) {
	from := saved.(*snapshot)
	m, err := b.spareOrSpawn(start, from)
	if err != nil {
		return nil, err
	}
	guestEnds := m.takeGuestEnds()
	defer protocol.CloseAll(guestEnds)
	request := sized(protocol.OpBoot, from.shape)
	request.Layers = from.layout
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
		files.addReadOnly(from.state)
	} else if from.manifest != nil {
		files.addReadOnly(from.manifest)
	}
	for _, layer := range from.layers {
		files.addReadOnly(layer)
	}
	if request.ImageParts = len(b.addParts(&files, from.image)); files.err != nil {
		return nil, files.err
	}
	fds := slices.Insert(files.descriptors(), protocol.FileChannelIn, guestEnds...)
	if _, _, err := m.call(ctx, request, fds...); err != nil {
		if reason, unreadable := strings.CutPrefix(err.Error(), "mounts: manifest: "); unreadable {
			err = fault.New(fault.BadSnapshot, "the snapshot's manifest cannot be used: %s", reason)
		}
		return nil, err
	}
	return m, nil
}

// hostLimits are the backstops. The sentry holds the guest to its own, lower,
// limits and reports them properly; reaching one of these ends the sandbox.
func hostLimits(shape sandbox.Shape) cgroup.Limits {
	const (
		sentryMemory     = 128 << 20
		memoryPerProcess = 512 << 10 // its stub's threads and page tables
		memoryPerFile    = 2 << 10
	)
	return cgroup.Limits{
		CPUs:        shape.CPUs,
		MemoryBytes: int64(shape.MemoryMiB)<<20 + sentryMemory + int64(shape.MaxProcesses)*memoryPerProcess + int64(shape.MaxFiles())*memoryPerFile,
		Tasks:       4*shape.MaxProcesses + 200 + 8*shape.CPUs,
	}
}

// Close leaves the sandboxes running, for the next server to recover.
func (b *Backend) Close() error {
	for _, launcher := range append(b.older, b.current) {
		launcher.close()
	}
	return b.agentImage.Close()
}
