package fsdiff

import (
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
)

// LeftOut are the changes that a transplant does not take.
type LeftOut struct {
	// Hooks are those of All that were permitted, and would have been taken had a pattern named them.
	All, Hooks []string
}

// Transplant plans to make the permitted paths of a trusted tree like those of
// another. It takes only files and directories, since a link could lead
// anywhere, and no owner, attribute or special bit. It takes no hook of the runner that is not named.
func Transplant(ctx context.Context, trusted, other *Tree, permitted Filter, runner Runner) (plan *Plan, left LeftOut, err error) {
	changes, err := Diff(ctx, trusted, other, Filter{})
	if err != nil {
		return nil, left, err
	}
	plan = newPlan(trusted)
	hooks := newHooks(trusted, permitted, runner)
	// The work must not widen a pattern for a file by making a directory of that name.
	trustedDir := func(name string) bool {
		node, err := trusted.Lookup(name)
		return err == nil && node.IsDir()
	}
	for _, c := range changes {
		if err := ctx.Err(); err != nil {
			return nil, left, err
		}
		isSpecial := c.New != nil && !c.New.IsDir() && c.New.Type() != unix.S_IFREG
		if isSpecial || !permitted.has(c.Path, trustedDir) {
			left.All = append(left.All, c.Path)
			continue
		}
		isHook, err := hooks.isUnnamedHook(c.Path)
		if err != nil {
			return nil, left, err
		}
		if isHook {
			left.All = append(left.All, c.Path)
			left.Hooks = append(left.Hooks, c.Path)
			continue
		}
		possible, err := plan.take(c)
		if err != nil {
			return nil, left, err
		}
		if !possible {
			left.All = append(left.All, c.Path)
		}
	}
	blocked, err := plan.dropBlockedRemovals(ctx)
	for _, c := range blocked {
		left.All = append(left.All, c.Path)
	}
	// A directory that was made for a permitted file is not left out after all.
	left.All = slices.DeleteFunc(left.All, func(name string) bool { return plan.byPath[name].New != nil })
	return plan, left, err
}

func (p *Plan) take(c Change) (possible bool, err error) {
	if c.New == nil {
		return p.set(c.Path, nil, p.ownedDir)
	}
	return p.put(c.Path, *c.New)
}

// AddFile plans a file of the caller's own, in place of whatever was planned at, below or above its path.
func (p *Plan) AddFile(name string, mode uint32, data []byte) (possible bool, err error) {
	maps.DeleteFunc(p.byPath, func(planned string, c Change) bool {
		return strings.HasPrefix(planned, name+"/") || (strings.HasPrefix(name, planned+"/") && !c.New.IsDir())
	})
	if old, err := p.target.Lookup(name); err != nil || old.IsDir() {
		return false, err
	}
	return p.put(name, *NewFile(guest.Inode{Mode: unix.S_IFREG | mode}, data))
}

// Reserve gives a file that AddFile has planned to an account, and hides it from all others.
// The directories above it that are new become the account's too, so that no other can put a file in its place there.
func (p *Plan) Reserve(name string, owner Account) {
	file := p.byPath[name].New
	file.UID = owner.UID
	file.GID = owner.GID
	file.Mode &^= 0o077
	for dir := parentOf(name); p.byPath[dir].New != nil && p.byPath[dir].Old == nil; dir = parentOf(dir) {
		made := p.byPath[dir].New
		made.UID = owner.UID
		made.GID = owner.GID
		made.Mode = unix.S_IFDIR | 0o755
	}
}

// put gives a node the owner of what it replaces, or else of its directory.
func (p *Plan) put(name string, node Node) (bool, error) {
	owner, err := p.ownerFor(name)
	if err != nil {
		return false, err
	}
	node.Mode = node.Type() | node.Mode&0o777
	node.UID = owner.UID
	node.GID = owner.GID
	node.Xattrs = ""
	return p.set(name, &node, p.ownedDir)
}

func (p *Plan) ownerFor(name string) (*Node, error) {
	for ; ; name = parentOf(name) { // The root is always there.
		if node, err := p.target.Lookup(name); node != nil || err != nil {
			return node, err
		}
	}
}

func (p *Plan) ownedDir(name string) (*Node, error) {
	owner, err := p.ownerFor(name)
	if err != nil {
		return nil, err
	}
	return &Node{Inode: guest.Inode{Mode: unix.S_IFDIR | 0o755, UID: owner.UID, GID: owner.GID}}, nil
}
