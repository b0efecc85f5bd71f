package layer

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxSteps bounds the path components that all walks of one tree visit together.
	maxSteps = 200_000_000
	maxLinks = 40
	maxDepth = MaxPathBytes / 2
)

// walkMode says what a walk does with the end of its path, and with missing directories.
type walkMode int

const (
	keepLastLink walkMode = iota
	followLastLink
	// makeDirectories also follows the last link, and ends at a directory.
	makeDirectories
)

// find returns nil if there is no such file.
func (t *Tree) find(name string, mode walkMode) *node {
	_, n, _ := t.walk(name, mode)
	return n
}

// walk follows the symbolic links of a path within the tree. It returns the path without links,
// and its node if it has one. An error completes a sentence that begins with the path.
func (t *Tree) walk(name string, mode walkMode) (resolved string, _ *node, _ error) {
	w := walker{tree: t, mode: mode, rest: strings.Split(name, "/"), nodes: []*node{t.root}, names: []string{""}}
	for len(w.rest) > 0 {
		if err := w.step(); err != nil {
			return "", nil, err
		}
	}
	if mode == makeDirectories && !w.current().isDir() {
		return "", nil, errors.New("lies below a file")
	}
	return path.Join("/", strings.Join(w.names, "/")), w.current(), nil
}

// walker is one walk in progress.
type walker struct {
	tree *Tree
	mode walkMode
	// rest has the components that are still to be visited.
	rest []string
	// nodes and names lead from the root to the current place. A node is nil if the tree lacks it.
	nodes []*node
	names []string
	links int
}

func (w *walker) current() *node { return w.nodes[len(w.nodes)-1] }

func (w *walker) backTo(depth int) {
	w.nodes = w.nodes[:depth]
	w.names = w.names[:depth]
}

func (w *walker) step() error {
	w.tree.steps++
	if w.tree.steps > maxSteps {
		return errors.New("lies below too many links")
	}
	part := w.rest[0]
	w.rest = w.rest[1:]
	switch part {
	case "", ".":
		return nil
	case "..":
		return w.ascend()
	}
	return w.descend(part)
}

func (w *walker) ascend() error {
	if len(w.nodes) > 1 {
		w.backTo(len(w.nodes) - 1)
		return nil
	}
	if w.mode == makeDirectories {
		return errors.New("lies below a link that leads out of the image")
	}
	return nil
}

func (w *walker) descend(name string) error {
	dir := w.current()
	isFile := dir != nil && !dir.isDir()
	if isFile || len(w.nodes) > maxDepth || len(name) > maxNameBytes {
		return errors.New("lies below a file, or too deep")
	}
	child, err := w.childOf(dir, name)
	if err != nil {
		return err
	}
	isLink := child != nil && child.is(unix.S_IFLNK)
	isKept := len(w.rest) == 0 && w.mode == keepLastLink
	if isLink && !isKept {
		return w.follow(child.Target)
	}
	w.tree.changes.reach(child)
	w.nodes = append(w.nodes, child)
	w.names = append(w.names, name)
	return nil
}

// childOf returns nil for a child that is missing, unless the walk makes directories.
func (w *walker) childOf(dir *node, name string) (*node, error) {
	if dir == nil {
		return nil, nil
	}
	child := dir.children[name]
	if child != nil || w.mode != makeDirectories {
		return child, nil
	}
	w.tree.entries++
	if w.tree.entries > MaxEntries {
		return nil, errTooManyFiles
	}
	child = newDirectory()
	dir.children[name] = child
	return child, nil
}

func (w *walker) follow(target string) error {
	w.links++
	if w.links > maxLinks {
		return errors.New("lies below a loop of links")
	}
	w.rest = append(strings.Split(target, "/"), w.rest...)
	if path.IsAbs(target) {
		w.backTo(1)
	}
	return nil
}
