package layer

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// PathsEndingIn returns the paths whose last name has a suffix, in order. It follows no links.
func (t *Tree) PathsEndingIn(suffix string) []string {
	return appendPathsEndingIn(nil, t.root, "/", suffix)
}

func appendPathsEndingIn(paths []string, dir *node, dirName, suffix string) []string {
	for _, name := range dir.names() {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, path.Join(dirName, name))
		}
		if child := dir.children[name]; child.isDir() {
			paths = appendPathsEndingIn(paths, child, path.Join(dirName, name), suffix)
		}
	}
	return paths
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
