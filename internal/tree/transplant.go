package tree

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
)

// Transplant plans to make the permitted paths of a trusted tree like those of
// another. It takes only files and directories, since a link could lead
// anywhere, and no owner, attribute or special bit. It also returns the changes that it left out.
func Transplant(ctx context.Context, trusted, other *Tree, permitted Filter) (plan *Plan, ignored []string, err error) {
	changes, err := Diff(ctx, trusted, other, Filter{})
	if err != nil {
		return nil, nil, err
	}
	plan = newPlan(trusted)
	// The work must not widen a pattern for a file by making a directory of that name.
	trustedDir := func(name string) bool {
		node, err := trusted.Lookup(name)
		return err == nil && node.IsDir()
	}
	for _, c := range changes {
		possible := permitted.has(c.Path, trustedDir) && (c.New == nil || c.New.IsDir() || c.New.Type() == unix.S_IFREG)
		if possible && c.New == nil {
			possible, err = plan.set(c.Path, nil, plan.ownedDir)
		} else if possible {
			possible, err = plan.put(c.Path, *c.New)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, nil, err
		} else if !possible {
			ignored = append(ignored, c.Path)
		}
	}
	blocked, err := plan.blocked(ctx)
	for _, c := range blocked {
		ignored = append(ignored, c.Path)
	}
	// A directory that was made for a permitted file is not left out after all.
	return plan, slices.DeleteFunc(ignored, func(name string) bool { return plan.byPath[name].New != nil }), err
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

// put gives a node the owner of what it replaces, or else of its directory.
func (p *Plan) put(name string, node Node) (bool, error) {
	owner, err := p.ownerFor(name)
	if err != nil {
		return false, err
	}
	node.Mode, node.UID, node.GID, node.Xattrs = node.Type()|node.Mode&0o777, owner.UID, owner.GID, ""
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
