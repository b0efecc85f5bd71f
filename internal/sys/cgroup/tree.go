package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/rootless"
)

// Tree is one server's cgroups.
type Tree struct {
	root Group
	// Sandboxes holds a group for each sandbox.
	Sandboxes Group
}

// Open makes the tree PARENT/NAME, or finds it again. The parent must exist.
// The kernel holds all the sandboxes together to memoryBytes.
func Open(parent, name string, memoryBytes int64) (*Tree, error) {
	mounts, err := FindMounts()
	if err != nil {
		return nil, err
	}
	mounts.Tracking = slices.DeleteFunc(mounts.Tracking, func(dir string) bool { return !isOurs(dir) })
	if rootless.Is() && !isOurs(path.Join(mounts.Freezer, parent)) {
		mounts.Freezer = ""
	}
	top := Group{mounts, path.Clean("/" + parent)}
	t := &Tree{root: top.child(name), Sandboxes: top.child(name).child("sandboxes")}
	if err := top.delegate(); errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("cgroup %s holds processes, so it cannot have limited children; pass an empty one as --cgroup-parent: %w", top.path, err)
	} else if err != nil {
		return nil, err
	}
	for _, group := range []Group{t.root, t.Sandboxes} {
		if err := errors.Join(makeDirs(group.Dirs()), group.delegate()); err != nil {
			return nil, errors.Join(err, t.RemoveIfEmpty())
		}
	}
	// If more is in use already, the older limit stays until the next start.
	// v1 would refuse the new one, but v2 would kill sandboxes to meet it.
	if t.Sandboxes.MemoryInUse() > memoryBytes {
		return t, nil
	}
	if err := t.Sandboxes.limitMemory(memoryBytes); err != nil && !errors.Is(err, unix.EBUSY) {
		return nil, errors.Join(err, t.RemoveIfEmpty())
	}
	return t, nil
}

// delegate lets the group's children be limited.
func (g Group) delegate() error {
	enabled := strings.Fields(g.read(g.mounts.Memory, "cgroup.subtree_control"))
	if !g.mounts.V2 || (slices.Contains(enabled, "cpu") && slices.Contains(enabled, "memory") && slices.Contains(enabled, "pids")) {
		return nil
	}
	return g.write(g.mounts.Memory, "cgroup.subtree_control", "+cpu +memory +pids")
}

// Group returns a sandbox's group, which may not exist.
func (t *Tree) Group(id string) Group { return t.Sandboxes.child(id) }

// Create makes a sandbox's group.
func (t *Tree) Create(id string, limits Limits) (Group, error) {
	group := t.Group(id)
	err := makeDirs(group.Dirs())
	if err == nil {
		err = group.SetLimits(limits)
	}
	if err == nil && group.mounts.V2 {
		// Killing one of a sandbox's processes would leave the rest to fail in odd ways.
		err = group.write(group.mounts.Memory, "memory.oom.group", 1)
	}
	if err != nil {
		return Group{}, errors.Join(err, group.Destroy())
	}
	return group, nil
}

// IDs lists the sandboxes that have a group, even a half-made one.
func (t *Tree) IDs() []string {
	var ids []string
	for _, dir := range t.Sandboxes.Dirs() {
		entries, _ := os.ReadDir(dir) // What is missing holds none.
		for _, entry := range entries {
			if entry.IsDir() {
				ids = append(ids, entry.Name())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (t *Tree) everywhere(name string) []string {
	return append(under(t.root.mounts.limiting(), path.Join(t.root.path, name)),
		under(t.root.mounts.Tracking, path.Join(path.Base(t.root.path), name))...)
}

// LauncherDirs makes and returns the groups for a process that must outlive the service.
func (t *Tree) LauncherDirs() ([]string, error) {
	dirs := t.everywhere("launcher")
	return dirs, makeDirs(append(t.everywhere(""), dirs...))
}

// The kinds of helper process.
const (
	Gateway   = "gateway"
	Unpackers = "unpackers"
)

// HelperDirs makes and returns the groups for a kind of helper, and ends any that an earlier server left there.
func (t *Tree) HelperDirs(kind string, memoryBytes int64) ([]string, error) {
	group := t.root.child(kind)
	if err := errors.Join(group.Destroy(), makeDirs(group.Dirs())); err != nil {
		return nil, err
	}
	return group.Dirs(), group.limitMemory(memoryBytes)
}

// RemoveIfEmpty ends the launchers and removes the tree, unless it holds a sandbox.
func (t *Tree) RemoveIfEmpty() error {
	if len(t.IDs()) > 0 {
		return nil
	}
	return destroy(slices.Concat(t.everywhere("launcher"), t.root.child(Gateway).Dirs(), t.root.child(Unpackers).Dirs(), t.Sandboxes.Dirs(), t.everywhere(""),
		t.Sandboxes.freezerDir(), t.root.freezerDir()))
}
