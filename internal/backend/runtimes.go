package backend

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// StoredRuntime is the directory of one build's programs.
type StoredRuntime struct {
	Dir      string
	IsNeeded bool
}

// Runtimes returns the runtimes on the disk, the needed ones first.
func (r *Runtime) Runtimes() ([]StoredRuntime, error) {
	entries, err := os.ReadDir(r.runtimesDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ofSnapshots, sure := r.snapshots.runtimesInUse()
	var needed, unneeded []StoredRuntime
	for _, entry := range entries {
		dir := filepath.Join(r.runtimesDir, entry.Name())
		if r.mayRemove(dir) && sure && !slices.Contains(ofSnapshots, entry.Name()) {
			unneeded = append(unneeded, StoredRuntime{Dir: dir})
		} else {
			needed = append(needed, StoredRuntime{Dir: dir, IsNeeded: true})
		}
	}
	return append(needed, unneeded...), nil
}

// findLauncher returns nil for a directory that is still being made.
func (r *Runtime) findLauncher(dir string) *launcherClient {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.launchers[dir]
}

// mayRemove reports whether a runtime is that of an earlier build, and has neither a machine nor a snapshot in memory.
func (r *Runtime) mayRemove(dir string) bool {
	launcher := r.findLauncher(dir)
	if launcher == nil || launcher == r.current || r.vms.isCurrent(dir) {
		return false
	}
	// A machine is saved, and a saved machine is started, while both exist. So the saved machines are counted before and after.
	return launcher.saved.count() == 0 && !launcher.holdsAny() && launcher.saved.count() == 0
}

// RemoveRuntime removes an earlier build's runtime, unless a sandbox or a snapshot needs it.
func (r *Runtime) RemoveRuntime(id string) (wasRemoved bool, _ error) {
	dir := filepath.Join(r.runtimesDir, filepath.Base(id))
	unlock := runtimeDirLocks.Lock(dir) // Whoever wants the runtime next makes it anew.
	defer unlock()
	launcher := r.findLauncher(dir)
	if launcher == nil {
		return false, nil
	}
	loadsBefore := launcher.saved.total()
	if !r.mayRemove(dir) {
		return false, nil
	}
	ofSnapshots, sure := r.snapshots.runtimesInUse()
	// A snapshot may have been resumed and deleted since the machines were counted.
	if !sure || slices.Contains(ofSnapshots, id) || launcher.saved.total() != loadsBefore {
		return false, nil
	}
	return true, r.removeRuntime(launcher)
}

// removeRuntime takes the name away first, so that a crash cannot leave half a runtime under it.
func (r *Runtime) removeRuntime(launcher *launcherClient) error {
	launcher.close()
	r.mu.Lock()
	delete(r.launchers, launcher.dir)
	r.mu.Unlock()
	aside := launcher.dir + ".removed"
	if err := os.Rename(launcher.dir, aside); err != nil {
		return os.RemoveAll(launcher.dir) // A full disk may have no room for the new name.
	}
	return os.RemoveAll(aside)
}

func (l *launcherClient) holdsAny() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held) > 0
}

// savedMachines counts the open saved machines that need one runtime.
type savedMachines struct {
	mu             sync.Mutex
	opened, closed int64
}

// add returns a function that may be called more than once.
func (s *savedMachines) add() (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opened++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.closed++
	})
}

func (s *savedMachines) count() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opened - s.closed
}

// total also counts those that have been closed.
func (s *savedMachines) total() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opened
}

// useLauncher keeps a runtime on the disk until the saved machine is closed. It passes over nil.
func (s *savedMachine) useLauncher(launcher *launcherClient) {
	if launcher != nil {
		s.launcher = launcher
		s.releaseLauncher = launcher.saved.add()
	}
}
