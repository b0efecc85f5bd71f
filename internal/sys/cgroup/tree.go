package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/rootless"
)

// Tree is one server's cgroups.
type Tree struct {
	root Group
	// Sandboxes holds a group for each sandbox.
	Sandboxes Group
}

func treeAt(root Group) *Tree { return &Tree{root: root, Sandboxes: root.child("sandboxes")} }

// Open makes the tree PARENT/NAME, or finds it again. The parent must exist.
// The kernel holds all the sandboxes together to memoryBytes.
func Open(parent, name string, memoryBytes int64) (*Tree, error) {
	mounts, err := FindMounts()
	if err != nil {
		return nil, err
	}
	mounts.Tracking = slices.DeleteFunc(mounts.Tracking, isReadOnly)
	if rootless.Is() && isReadOnly(path.Join(mounts.Freezer, parent)) {
		mounts.Freezer = ""
	}
	top := Group{mounts: mounts, path: path.Clean("/" + parent)}
	err = top.delegate()
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("cgroup %s holds processes, so it cannot have limited children; pass an empty one as --cgroup-parent: %w", top.path, err)
	}
	if err != nil {
		return nil, err
	}
	t := treeAt(top.child(name))
	if err := t.setUp(memoryBytes); err != nil {
		return nil, errors.Join(err, t.RemoveIfEmpty())
	}
	return t, nil
}

func (t *Tree) setUp(memoryBytes int64) error {
	for _, group := range []Group{t.root, t.Sandboxes} {
		if err := makeDirs(group.Dirs()); err != nil {
			return err
		}
		if err := group.delegate(); err != nil {
			return err
		}
	}
	// If more is in use already, the older limit stays until the next start.
	// v1 would refuse the new one, but v2 would kill sandboxes to meet it.
	if t.Sandboxes.MemoryInUse() > memoryBytes {
		return nil
	}
	err := t.Sandboxes.limitMemory(memoryBytes)
	if errors.Is(err, unix.EBUSY) {
		return nil
	}
	return err
}

// Find returns a tree that Open has made, by its Path.
func Find(rootPath string) (*Tree, error) {
	mounts, err := FindMounts()
	return treeAt(Group{mounts: mounts, path: rootPath}), err
}

// Path returns the tree's place in each hierarchy.
func (t *Tree) Path() string { return t.root.path }

// Unlimited returns a tree in no hierarchy. Its groups hold nothing, limit nothing and measure nothing.
func Unlimited() *Tree { return new(Tree) }

// delegate lets the group's children be limited.
func (g Group) delegate() error {
	if !g.mounts.V2 || hasNeededControllers(g.read(g.mounts.Memory, "cgroup.subtree_control")) {
		return nil
	}
	return g.write(g.mounts.Memory, "cgroup.subtree_control", "+cpu +memory +pids")
}

// Group returns a sandbox's group, which may not exist.
func (t *Tree) Group(id string) Group { return t.Sandboxes.child(id) }

// Create makes a sandbox's group. After an error nothing is left of it.
func (t *Tree) Create(id string, limits Limits) (Group, error) {
	group := t.Group(id)
	if err := group.create(limits); err != nil {
		return Group{}, errors.Join(err, group.Destroy())
	}
	return group, nil
}

func (g Group) create(limits Limits) error {
	if err := makeDirs(g.Dirs()); err != nil {
		return err
	}
	if err := g.SetLimits(limits); err != nil {
		return err
	}
	if !g.mounts.V2 {
		return nil
	}
	// Killing one of a sandbox's processes would leave the rest to fail in odd ways.
	return g.write(g.mounts.Memory, "memory.oom.group", 1)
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

// everywhere returns the directories of one of the tree's groups, also in the hierarchies by which systemd tracks a service.
func (t *Tree) everywhere(name string) []string {
	limiting := under(t.root.mounts.limiting(), path.Join(t.root.path, name))
	tracking := under(t.root.mounts.Tracking, path.Join(path.Base(t.root.path), name))
	return append(limiting, tracking...)
}

// LauncherDirs makes and returns the groups for a process that must outlive the service.
func (t *Tree) LauncherDirs() ([]string, error) {
	dirs := t.everywhere("launcher")
	return dirs, makeDirs(append(t.everywhere(""), dirs...))
}

// Fetcher is the group of the process that fetches the data of images.
const Fetcher = "fetcher"

// FetcherDirs is LauncherDirs for the fetcher, whose memory is limited.
func (t *Tree) FetcherDirs(memoryBytes int64) ([]string, error) {
	dirs := t.everywhere(Fetcher)
	if err := makeDirs(append(t.everywhere(""), dirs...)); err != nil {
		return nil, err
	}
	return dirs, t.root.child(Fetcher).limitMemory(memoryBytes)
}

// The kinds of helper process.
const (
	Gateway   = "gateway"
	Unpackers = "unpackers"
)

// HelperDirs makes and returns the groups for a kind of helper, and ends any helper that an earlier server left there.
func (t *Tree) HelperDirs(kind string, memoryBytes int64) ([]string, error) {
	group := t.root.child(kind)
	if err := group.Destroy(); err != nil {
		return nil, err
	}
	if err := makeDirs(group.Dirs()); err != nil {
		return nil, err
	}
	return group.Dirs(), group.limitMemory(memoryBytes)
}

// RemoveIfEmpty ends the launchers and the fetcher, and removes the tree, unless it holds a sandbox.
func (t *Tree) RemoveIfEmpty() error {
	if len(t.IDs()) > 0 {
		return nil
	}
	childrenFirst := slices.Concat(
		t.everywhere("launcher"),
		t.everywhere(Fetcher),
		t.root.child(Gateway).Dirs(),
		t.root.child(Unpackers).Dirs(),
		t.Sandboxes.Dirs(),
		t.everywhere(""),
		t.Sandboxes.freezerDir(),
		t.root.freezerDir(),
	)
	return destroy(childrenFirst)
}
