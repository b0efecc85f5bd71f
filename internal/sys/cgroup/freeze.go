package cgroup

import (
	"errors"
	"os"
	"path"
	"strings"
)

// CheckFreezer says why groups cannot be frozen, if they cannot.
func (t *Tree) CheckFreezer() error {
	if !t.root.mounts.V2 && t.root.mounts.Freezer == "" {
		return errors.New("the freezer cgroup controller is not available under /sys/fs/cgroup")
	}
	return nil
}

// freezerDir returns the group's directory in v1's freezer hierarchy, or nil if there is no such hierarchy.
func (g Group) freezerDir() []string {
	if g.mounts.V2 || g.mounts.Freezer == "" {
		return nil
	}
	return []string{path.Join(g.mounts.Freezer, g.path)}
}

// Freeze stops the group's processes, which do not notice.
func (g Group) Freeze() error {
	if g.mounts.V2 {
		return g.write(g.mounts.Memory, "cgroup.freeze", 1)
	}
	if err := os.MkdirAll(g.freezerDir()[0], 0o755); err != nil {
		return err
	}
	if err := g.write(g.mounts.Freezer, "freezer.state", "FROZEN"); err != nil {
		return err
	}
	g.moveIntoFreezer()
	return nil
}

// moveIntoFreezer repeats until it finds no new process, since a process may start another before its turn.
func (g Group) moveIntoFreezer() {
	dir := path.Join(g.mounts.PIDs, g.path)
	moved := make(map[string]bool)
	for {
		before := len(moved)
		for _, pid := range strings.Fields(g.read(g.mounts.PIDs, "cgroup.procs")) {
			if !moved[pid] && hasMainThread(dir, pid) {
				moved[pid] = true
				_ = g.write(g.mounts.Freezer, "cgroup.procs", pid) // It may have ended.
			}
		}
		if len(moved) == before {
			return
		}
	}
}

// Thaw undoes Freeze, if that was done.
func (g Group) Thaw() {
	if g.mounts.V2 {
		_ = g.write(g.mounts.Memory, "cgroup.freeze", 0) // It may be gone.
	} else if g.mounts.Freezer != "" {
		_ = g.write(g.mounts.Freezer, "freezer.state", "THAWED")
	}
}
