package layer

import (
	"context"
	"io"
	"path"
	"reflect"
)

// WriteChanges writes the tar of one layer that makes this tree of a lower one. The lower tree must have this tree's first layers.
func (t *Tree) WriteChanges(ctx context.Context, w io.Writer, lower *Tree) error {
	out := &changeWriter{treeWriter: newTreeWriter(t, w), changed: make(map[*node]bool)}
	out.compare(t.root, lower.root, "/")
	if err := out.writeChanged(ctx, t.root, lower.root, "/"); err != nil {
		return err
	}
	return out.archive.Close()
}

type changeWriter struct {
	*treeWriter
	// changed marks the directories that differ, or that hold something that does.
	changed map[*node]bool
}

// isSameAs compares the nodes themselves, and not their children.
func (n *node) isSameAs(old *node) bool {
	return old != nil && (n.isDir() || n.layer == old.layer) && reflect.DeepEqual(n.Inode, old.Inode)
}

// compare also notes a path of each file that has stayed, so that a new name of that file is written as a hard link.
func (w *changeWriter) compare(n, old *node, name string) (hasChanged bool) {
	hasChanged = !n.isSameAs(old)
	if !n.isDir() {
		if _, isNoted := w.firstPaths[n]; !hasChanged && !isNoted {
			w.firstPaths[n] = name
		}
		return hasChanged
	}
	if !old.isDir() {
		return true
	}
	for _, child := range n.names() {
		if w.compare(n.children[child], old.children[child], path.Join(name, child)) {
			hasChanged = true
		}
	}
	hasChanged = hasChanged || len(n.children) != len(old.children)
	w.changed[n] = hasChanged
	return hasChanged
}

func (w *changeWriter) writeChanged(ctx context.Context, n, old *node, name string) error {
	if !n.isDir() || !old.isDir() {
		if n.isSameAs(old) {
			return nil
		}
		return w.writeAll(ctx, n, name)
	}
	if !w.changed[n] {
		return nil
	}
	if err := w.writeNode(ctx, n, name); err != nil {
		return err
	}
	for _, child := range old.names() {
		if n.children[child] != nil {
			continue
		}
		if err := w.write(ctx, Entry{Kind: Delete, Path: path.Join(name, child)}, nil); err != nil {
			return err
		}
	}
	for _, child := range n.names() {
		if err := w.writeChanged(ctx, n.children[child], old.children[child], path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}
