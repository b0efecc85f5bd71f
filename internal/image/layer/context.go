package layer

import (
	"context"
	"path"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Visit passes each file's relative path to a function, in order, until that returns an error. It follows no links.
func (t *Tree) Visit(ctx context.Context, visit func(name string) error) error {
	return visitChildren(ctx, t.root, "", visit)
}

func visitChildren(ctx context.Context, dir *node, dirName string, visit func(name string) error) error {
	for _, base := range dir.names() {
		name, err := childPath(ctx, dirName, base)
		if err != nil {
			return err
		}
		if err := visit(name); err != nil {
			return err
		}
		if err := visitChildren(ctx, dir.children[base], name, visit); err != nil {
			return err
		}
	}
	return nil
}

// childPath bounds a descent. A tar's short paths can lead through links to a place whose own path has half a megabyte.
func childPath(ctx context.Context, dirName, base string) (string, error) {
	name := path.Join(dirName, base)
	if len(name) >= MaxPathBytes {
		return "", errdefs.New(errdefs.Invalid, "the path %.200q is too long", name)
	}
	return name, context.Cause(ctx)
}

// GiveToRoot makes root the owner of all files, and lets anyone read the top directory. It reports whether that has changed anything.
func (t *Tree) GiveToRoot() (changed bool) {
	const topMode = unix.S_IFDIR | 0o755
	changed = t.root.Mode != topMode
	t.root.Mode = topMode
	return giveToRoot(t.root) || changed
}

func giveToRoot(n *node) (changed bool) {
	changed = n.UID != 0 || n.GID != 0
	n.UID = 0
	n.GID = 0
	for _, child := range n.children {
		if giveToRoot(child) {
			changed = true
		}
	}
	return changed
}
