package layer

import (
	"path"

	"ramet/internal/sys/errdefs"
)

// Subtree is the files that a tree had when they were detached. They can only go back into that tree, which has their data.
type Subtree struct{ root *node }

// Detach leaves the tree without files. The layers that are added next lie on nothing, and their links lead to nothing older.
func (t *Tree) Detach() Subtree {
	detached := Subtree{root: t.root}
	t.root = newDirectory()
	return detached
}

// Graft makes detached files the directory at a path.
func (t *Tree) Graft(dir string, files Subtree) error {
	_, parent, err := t.walk(path.Dir(dir), makeDirectories)
	if err != nil {
		return errdefs.New(errdefs.Invalid, "%.200q %v", dir, err)
	}
	parent.children[path.Base(dir)] = files.root
	return nil
}
