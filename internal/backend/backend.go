// Package backend runs sandboxes. Each is a process in a jail and a cgroup of its own: a gVisor sentry,
// or a microVM's vmm with its QEMU. Both take the same requests, so all that is here serves both.
//
// It links neither. It unpacks the runtime that the binary carries, has that
// runtime's launcher start them, and speaks package protocol.
package backend

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"ramet/internal/backend/gpu"
	"ramet/internal/sandbox"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/cgroup"
)

// SnapshotStore implements sandbox.SnapshotStore.
type SnapshotStore struct {
	runtime *Runtime
	shelf   *shelf.Shelf
}

// Runtime implements sandbox.Runtime.
type Runtime struct {
	runtimesDir string
	scratchDir  string
	imagesDir   string
	shelf       *shelf.Shelf
	cgroups     *cgroup.Tree
	current     *launcherClient
	vms         microVMs
	gpus        *gpu.Host
	revoked     []string
	// agentImage is set by install.
	agentImage *os.File
	installing sync.Mutex
	// ctx ends with Close, which waits for tasks.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu sync.Mutex
	// launchers are by directory. Those of earlier builds stay while they have sandboxes or snapshots.
	launchers map[string]*launcherClient
}

// Open unpacks the runtime under dataDir. Recover must be called next.
func Open(dataDir string, cgroups *cgroup.Tree, vms MicroVMOptions, gpus *gpu.Host) (*Runtime, error) {
	id, err := RuntimeID()
	if err != nil {
		return nil, err
	}
	b := &Runtime{runtimesDir: filepath.Join(dataDir, "runtimes"), scratchDir: filepath.Join(dataDir, "scratch"), cgroups: cgroups, gpus: gpus}
	b.imagesDir, b.launchers, b.vms.MicroVMOptions = filepath.Join(dataDir, "images"), make(map[string]*launcherClient), vms
	b.ctx, b.cancel = context.WithCancel(context.Background())
	if b.shelf, err = shelf.Open(filepath.Join(dataDir, "snapshots")); err != nil {
		return nil, err
	}
	b.current = b.launcherAt(filepath.Join(b.runtimesDir, id))
	if err := clearScratch(b.scratchDir); err != nil {
		return nil, err
	}
	if err := b.install(); err != nil && !errors.Is(err, errNoRoomForRuntime) {
		return nil, err
	}
	return b, nil
}

// Snapshots returns the store of the snapshots that this runtime saves and restores.
func (b *Runtime) Snapshots() *SnapshotStore { return &SnapshotStore{runtime: b, shelf: b.shelf} }

func (b *Runtime) launcherAt(dir string) *launcherClient {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.launchers[dir] == nil {
		b.launchers[dir] = newLauncherClient(dir, b.cgroups)
	}
	return b.launchers[dir]
}

func (b *Runtime) allLaunchers() []*launcherClient {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.launchers))
}

// Shelf is where it keeps snapshots.
func (b *SnapshotStore) Shelf() *shelf.Shelf { return b.shelf }

// Recover implements sandbox.Runtime.
func (b *Runtime) Recover() ([]sandbox.Machine, error) {
	runtimes, err := os.ReadDir(b.runtimesDir)
	if err != nil {
		return nil, err
	}
	needed, sure := b.runtimesInUse()
	machines := make(map[string]sandbox.Machine)
	for _, runtime := range runtimes {
		launcher := b.launcherAt(filepath.Join(b.runtimesDir, runtime.Name()))
		held, err := launcher.recover()
		if err != nil {
			return nil, err
		}
		for id, files := range held {
			m := newMachine(id, b, launcher, files)
			m.issued.load()
			machines[id] = m
		}
		if launcher != b.current && len(held) == 0 && sure && !slices.Contains(needed, runtime.Name()) {
			launcher.close()
			delete(b.launchers, launcher.dir) // Nothing else runs yet.
			if err := os.RemoveAll(launcher.dir); err != nil {
				return nil, err
			}
		}
	}
	for _, id := range b.cgroups.IDs() {
		if machines[id] == nil {
			machines[id] = b.remainsOf(id)
		}
	}
	b.gpus.Free(func(id string) bool { return machines[id] == nil })
	return slices.Collect(maps.Values(machines)), nil
}

// Close leaves the sandboxes running, for the next server to recover.
func (b *Runtime) Close() error {
	b.cancel()
	b.tasks.Wait()
	if helper := b.vms.helper.last; helper != nil && helper.err == nil {
		_ = helper.value.Close() // It was only read.
	}
	for _, launcher := range b.allLaunchers() {
		launcher.close()
	}
	if b.agentImage == nil {
		return nil
	}
	return b.agentImage.Close()
}
