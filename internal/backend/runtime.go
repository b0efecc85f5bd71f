package backend

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"ramet/internal/backend/gpu"
	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/cgroup"
)

// Runtime implements sandbox.Runtime.
type Runtime struct {
	dataDir     string
	runtimesDir string
	scratchDir  string
	images      imageDir
	starts      startCounter
	cgroups     *cgroup.Tree
	gpus        *gpu.Host
	vms         microVMs
	snapshots   *SnapshotStore

	writePlainData PlainDataWriter

	// current is the launcher of this build's gVisor runtime.
	current *launcherClient
	// revoked are the ids of the runtimes whose saved memory must not run.
	revoked []string

	// installMu is held while install sets agentImage.
	installMu  sync.Mutex
	agentImage *os.File

	background *background

	mu sync.Mutex
	// launchers are keyed by directory. The launcher of an earlier build stays while it has sandboxes or snapshots.
	launchers map[string]*launcherClient
}

// Open unpacks this build's runtime under dataDir. Recover must be called next.
func Open(dataDir string, cgroups *cgroup.Tree, vms MicroVMOptions, gpus *gpu.Host) (*Runtime, error) {
	id, err := RuntimeID()
	if err != nil {
		return nil, err
	}
	snapshots, err := snapshot.Open(filepath.Join(dataDir, snapshotsDir))
	if err != nil {
		return nil, err
	}
	r := &Runtime{
		dataDir:     filepath.Clean(dataDir),
		runtimesDir: filepath.Join(dataDir, "runtimes"),
		scratchDir:  filepath.Join(dataDir, "scratch"),
		images:      imageDir(filepath.Join(dataDir, "images")),
		cgroups:     cgroups,
		gpus:        gpus,
		vms:         microVMs{MicroVMOptions: vms},
		background:  newBackground(),
		launchers:   make(map[string]*launcherClient),
	}
	r.snapshots = &SnapshotStore{runtime: r, images: r.images, scratchDir: r.scratchDir, dir: snapshots}
	r.snapshots.FetchImagesWith(func(string) (func(), error) { return func() {}, nil })
	r.WritePlainDataWith(func(string) error { return nil })
	r.current = r.launcherAt(filepath.Join(r.runtimesDir, id))
	if err := clearScratch(r.scratchDir); err != nil {
		return nil, err
	}
	// On a full disk the server must still start, so that its operator can delete something.
	if err := r.install(); err != nil && !errors.Is(err, errNoRoomForRuntime) {
		return nil, err
	}
	return r, nil
}

// Snapshots returns the store of the snapshots that this runtime saves and restores.
func (r *Runtime) Snapshots() *SnapshotStore { return r.snapshots }

var validRuntimeID = regexp.MustCompile(`^(vm-(kvm|tcg)-)?[0-9a-f]{16}$`)

// Revoke keeps the stored memory of some runtimes from running. It deletes nothing, and must come before any use.
func (r *Runtime) Revoke(ids []string) error {
	for _, id := range ids {
		if !validRuntimeID.MatchString(id) {
			return fmt.Errorf("--revoke-runtime: %.100q is not a name such as those in %s", id, r.runtimesDir)
		}
		if id == r.current.id() {
			return fmt.Errorf("--revoke-runtime: %s is this build's own", id)
		}
	}
	r.revoked = ids
	return nil
}

// Offer implements sandbox.Runtime.
func (r *Runtime) Offer(ctx context.Context, isolation string) error {
	_, err := r.currentLauncher(ctx, isolation)
	return err
}

// Isolations returns the kinds of machine that this host may be able to run. Only a trial shows whether its KVM works.
func (r *Runtime) Isolations() []string {
	if r.checkMicroVMs() != nil || r.vms.launcher.isRefused() {
		return []string{sandbox.GVisor}
	}
	return []string{sandbox.GVisor, sandbox.MicroVM}
}

// currentLauncher returns this build's launcher for a kind of machine, and prepares its runtime at the first use.
func (r *Runtime) currentLauncher(ctx context.Context, isolation string) (*launcherClient, error) {
	if err := r.install(); err != nil {
		return nil, err
	}
	if isolation != sandbox.MicroVM {
		return r.current, nil
	}
	return r.vms.launcher.get(ctx, r.background, r.prepareMicroVMs)
}

func (r *Runtime) launcherAt(dir string) *launcherClient {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.launchers[dir] == nil {
		r.launchers[dir] = newLauncherClient(dir, r.cgroups)
	}
	return r.launchers[dir]
}

func (r *Runtime) allLaunchers() []*launcherClient {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.launchers))
}

// Recover implements sandbox.Runtime. It also removes the runtimes of earlier builds that nothing needs any more.
func (r *Runtime) Recover() ([]sandbox.Machine, error) {
	entries, err := os.ReadDir(r.runtimesDir)
	if err != nil {
		return nil, err
	}
	needed, sure := r.snapshots.runtimesInUse()
	machines := make(map[string]sandbox.Machine)
	for _, entry := range entries {
		launcher := r.launcherAt(filepath.Join(r.runtimesDir, entry.Name()))
		held, err := launcher.recover()
		if err != nil {
			return nil, err
		}
		for id, files := range held {
			m := r.newMachine(id, launcher, files)
			m.issued.load()
			machines[id] = m
		}
		mayBeNeeded := !sure || slices.Contains(needed, entry.Name())
		if launcher == r.current || len(held) > 0 || mayBeNeeded {
			continue
		}
		if err := r.removeRuntime(launcher); err != nil {
			return nil, err
		}
	}
	for _, id := range r.cgroups.IDs() {
		if machines[id] == nil {
			machines[id] = r.orphan(id)
		}
	}
	r.gpus.Free(func(id string) bool { return machines[id] == nil })
	return slices.Collect(maps.Values(machines)), nil
}

// MayBeSandbox reports whether a recovered machine is alive, and lacks the idle priority of a pool's machine.
func MayBeSandbox(recovered sandbox.Machine) bool {
	m, isReachable := recovered.(*machine)
	return isReachable && m.alive() && !m.group.IsIdle()
}

// IsRunning reports whether a machine's process lives. Recover must have been called.
func (r *Runtime) IsRunning(machineID string) bool {
	return slices.ContainsFunc(r.allLaunchers(), func(launcher *launcherClient) bool {
		return launcher.isRunning(machineID)
	})
}

// Close leaves the sandboxes running, for the next server to recover.
func (r *Runtime) Close() error {
	r.background.stop()
	if helper, ok := r.vms.helper.peek(); ok {
		helper.close()
	}
	for _, launcher := range r.allLaunchers() {
		launcher.close()
	}
	if r.agentImage == nil {
		return nil
	}
	return r.agentImage.Close()
}
