package layer

import (
	"io"
	"maps"
	"slices"
	"sync"
)

// Base is the merged tree of an image's lower layers. Any number of images can be written on it,
// each in a time that depends on its upper layers and on the directories that those touch.
type Base struct {
	table *Table
	// subtreeSizes counts the nodes below each directory. It leaves out the directories that have
	// a hard link below them, since a change elsewhere in the tree can alter that file's count of links.
	subtreeSizes map[*node]int

	// mu is held while upper layers lie on the tree's nodes.
	mu   sync.Mutex
	tree *Tree
}

// NewBase takes over a tree's nodes. It needs none of the layers' data, so the caller may close the tree at once.
func NewBase(tree *Tree) *Base {
	b := &Base{tree: tree, table: tree.BaseTable(), subtreeSizes: make(map[*node]int)}
	for _, n := range slices.Backward(b.table.own) {
		if n.isDir() {
			b.measureSubtree(n)
		}
	}
	return b
}

// measureSubtree must have seen the directories below dir.
func (b *Base) measureSubtree(dir *tableNode) {
	size := 0
	for _, child := range dir.children {
		below, isMeasured := b.subtreeSizes[child]
		if child.isDir() && !isMeasured {
			return
		}
		if !child.isDir() && b.table.byNode[child].links > 1 {
			return
		}
		size += 1 + below
	}
	b.subtreeSizes[dir.original] = size
}

// Weight is about how many bytes of memory the base takes.
func (b *Base) Weight() int {
	const bytesPerEntry = 600
	return b.tree.entries*bytesPerEntry + b.tree.nameBytes
}

// WriteTable writes the base table.
func (b *Base) WriteTable(w io.Writer) error {
	b.mu.Lock() // The table's directories point to the tree's nodes.
	defer b.mu.Unlock()
	return b.table.Write(w)
}

// WriteImage calls addUpperLayers with a tree of the base's files, and then writes that tree as Tree.WriteImage does.
// The tree is valid only during that call. The base stays as it was, also after an error.
func (b *Base) WriteImage(addUpperLayers func(*Tree) error, own, head io.Writer) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	tree := *b.tree
	tree.data = slices.Clone(tree.data)
	tree.sizes = slices.Clone(tree.sizes)
	tree.changes = &changes{base: b, reached: map[*node]bool{tree.root: true}}
	defer b.rollBack(&tree)
	if err := addUpperLayers(&tree); err != nil {
		return err
	}
	return tree.WriteImage(b.table, own, head)
}

// rollBack restores the nodes that upper layers may have changed, from their copies in the table, and closes those layers.
func (b *Base) rollBack(tree *Tree) {
	for n := range tree.changes.reached {
		if saved := b.table.byNode[n]; saved != nil {
			*n = saved.node
			n.children = maps.Clone(saved.children)
		}
	}
	tree.data = tree.data[len(b.tree.data):]
	tree.Close()
}

// changes tracks what the upper layers do to a Base. It is nil in any other tree.
type changes struct {
	base *Base
	// reached has the nodes that may have changed. With each node it has all directories above that node.
	reached map[*node]bool
}

// reach must be called for a node before that node is changed.
func (c *changes) reach(n *node) {
	if c != nil && n != nil {
		c.reached[n] = true
	}
}

// reuseSubtree gives a directory its place in the base table if nothing below it can have changed.
// It returns how many nodes lie below such a directory.
func (c *changes) reuseSubtree(dir *tableNode) (size int, isReused bool) {
	if c == nil || c.reached[dir.original] {
		return 0, false
	}
	size, isReused = c.base.subtreeSizes[dir.original]
	if isReused {
		dir.offset = c.base.table.byNode[dir.original].offset
	}
	return size, isReused
}
