package fsdiff

import (
	"cmp"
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

func newPlan(target *Tree) *Plan { return &Plan{target, make(map[string]Change)} }

// Changes returns them with each directory before what is in it.
func (p *Plan) Changes() []Change {
	return slices.SortedFunc(maps.Values(p.byPath), func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
}

// Has reports whether a change is still planned as it was.
func (p *Plan) Has(c Change) bool { return p.byPath[c.Path] == c }

// after returns what will be at a path.
func (p *Plan) after(name string) (*Node, error) {
	if c, planned := p.byPath[name]; planned {
		return c.New, nil
	}
	return p.target.Lookup(name)
}

// set plans a change, and reports whether that is possible. A missing directory above
// is made as newDir says, unless that gives nil. Nothing else above is replaced.
func (p *Plan) set(name string, node *Node, newDir func(name string) (*Node, error)) (bool, error) {
	parent, err := p.after(parentOf(name))
	if err != nil {
		return false, err
	}
	if node != nil && !parent.IsDir() {
		if parent != nil {
			return false, nil
		}
		if parent, err = newDir(parentOf(name)); err != nil || parent == nil {
			return false, err
		}
		if possible, err := p.set(parentOf(name), parent, newDir); !possible {
			return false, err
		}
	}
	old, err := p.target.Lookup(name)
	p.byPath[name] = Change{name, old, node}
	return err == nil, err
}

// blocked returns the directories that are to go, and hold something that is not. It takes them out of the plan.
func (p *Plan) blocked(ctx context.Context) (dirs []Change, err error) {
	for _, c := range slices.Backward(p.Changes()) {
		if !c.Old.IsDir() || c.New.IsDir() {
			continue
		}
		names, err := p.target.names(c.Old, c.Path, true)
		for i := 0; err == nil && i < len(names); i++ {
			var left *Node
			if left, err = p.after(path.Join(c.Path, names[i])); left != nil {
				dirs = append(dirs, c)
				delete(p.byPath, c.Path)
				break
			}
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return dirs, nil
}

// Edit returns a change as the agent takes it.
func (c Change) Edit() guest.Edit {
	edit := guest.Edit{Path: []byte(c.Path)}
	if c.Old != nil {
		edit.Was = &c.Old.Inode
	}
	if c.New != nil {
		edit.New, edit.Target = &c.New.Inode, []byte(c.New.Target)
	}
	return edit
}
