package cgroup

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// CheckFreezer says why groups cannot be frozen, if they cannot.
func (t *Tree) CheckFreezer() error {
	if !t.root.mounts.V2 && t.root.mounts.Freezer == "" {
		return errors.New("the freezer cgroup controller is not available under /sys/fs/cgroup")
	}
	return nil
}

// Path is what Find takes.
func (t *Tree) Path() string { return t.root.path }

// Find returns a tree that Open has made.
func Find(rootPath string) (*Tree, error) {
	mounts, err := FindMounts()
	root := Group{mounts, rootPath}
	return &Tree{root: root, Sandboxes: root.child("sandboxes")}, err
}

// freezerDir is empty on v2, which has no hierarchy apart.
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
	} else if err := g.write(g.mounts.Freezer, "freezer.state", "FROZEN"); err != nil {
		return err
	}
	for moved, more := make(map[string]bool), true; more; { // One may start another before its turn.
		more = false
		for _, pid := range strings.Fields(g.read(g.mounts.PIDs, "cgroup.procs")) {
			if !moved[pid] && leaderIn(path.Join(g.mounts.PIDs, g.path), pid) {
				moved[pid], more = true, true
				_ = g.write(g.mounts.Freezer, "cgroup.procs", pid) // It may have ended.
			}
		}
	}
	return nil
}

// Thaw undoes Freeze, if that was done.
func (g Group) Thaw() {
	if g.mounts.V2 {
		_ = g.write(g.mounts.Memory, "cgroup.freeze", 0) // It may be gone.
	} else if g.mounts.Freezer != "" {
		_ = g.write(g.mounts.Freezer, "freezer.state", "THAWED")
	}
}

// KillFrozen ends a group that v1 has frozen, since no signal alone could.
func (g Group) KillFrozen() {
	if dirs := g.freezerDir(); dirs != nil && unix.Access(dirs[0], unix.F_OK) == nil {
		g.Kill()
	}
}

// Kill ends the group's processes. Frozen ones run no further instruction.
func (g Group) Kill() {
	killMembers(path.Join(g.mounts.PIDs, g.path))
	g.Thaw()
}
