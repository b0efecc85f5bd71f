package fsdiff

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"ramet/internal/guest"
)

// Plan is a set of changes to a tree that can be made together.
type Plan struct {
	target *Tree
	byPath map[string]Change
}

func newPlan(target *Tree) *Plan { return &Plan{target: target, byPath: make(map[string]Change)} }

// Changes returns the planned changes, with each directory before what is in it.
func (p *Plan) Changes() []Change {
	return slices.SortedFunc(maps.Values(p.byPath), func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
}

// Has reports whether a change is still planned as it was.
func (p *Plan) Has(c Change) bool { return p.byPath[c.Path] == c }

// after returns what will be at a path.
func (p *Plan) plannedNode(name string) (*Node, error) {
	if c, planned := p.byPath[name]; planned {
		return c.New, nil
	}
	return p.target.Lookup(name)
}

// set plans that a path has a node, or with nil has none, and reports whether that is possible.
// It makes the missing directories above, and replaces nothing else there.
func (p *Plan) set(name string, node *Node, newDir dirMaker) (possible bool, err error) {
	parent, err := p.plannedNode(parentOf(name))
	if err != nil {
		return false, err
	}
	if node != nil && !parent.IsDir() {
		if parent != nil {
			return false, nil
		}
		if possible, err := p.makeDir(parentOf(name), newDir); !possible {
			return false, err
		}
	}
	old, err := p.target.Lookup(name)
	if err != nil {
		return false, err
	}
	p.byPath[name] = Change{Path: name, Old: old, New: node}
	return true, nil
}

func (p *Plan) makeDir(name string, newDir dirMaker) (possible bool, err error) {
	dir, err := newDir(name)
	if err != nil || dir == nil {
		return false, err
	}
	return p.set(name, dir, newDir)
}

// dropBlockedRemovals takes out of the plan, and returns, the changes that would remove a directory in which something stays.
func (p *Plan) dropBlockedRemovals(ctx context.Context) (blocked []Change, err error) {
	for _, c := range slices.Backward(p.Changes()) { // A directory that stays keeps its parent too.
		if !c.Old.IsDir() || c.New.IsDir() {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		isEmptied, err := p.isEmptied(c.Old, c.Path)
		if err != nil {
			return nil, err
		}
		if !isEmptied {
			blocked = append(blocked, c)
			delete(p.byPath, c.Path)
		}
	}
	return blocked, nil
}

// isEmptied reports whether the plan leaves nothing in one of the target's directories.
func (p *Plan) isEmptied(dir *Node, dirName string) (bool, error) {
	names, err := p.target.namesInDir(dir, dirName)
	if err != nil {
		return false, err
	}
	for _, name := range names {
		left, err := p.plannedNode(path.Join(dirName, name))
		if err != nil || left != nil {
			return false, err
		}
	}
	return true, nil
}

// Edit returns a change as the agent takes it.
func (c Change) Edit() guest.Edit {
	edit := guest.Edit{Path: []byte(c.Path)}
	if c.Old != nil {
		edit.Was = &c.Old.Inode
	}
	if c.New != nil {
		edit.New = &c.New.Inode
		edit.Target = []byte(c.New.Target)
	}
	return edit
}

// dirMaker returns the directory to make at a path where the target has none, or nil if none may be made.
type dirMaker func(name string) (*Node, error)
