package layer

import (
	"io"
	"maps"
	"slices"
)

// An image's bytes are its head, a base table, its layers' data, and its own table.
//
// A table has inodes and directories. The base table is that of the lower layers. All images on those
// layers share it, so an image's own table has only what differs. The head has the superblock, and
// also the root's inode, since the superblock has only 16 bits for the number of that inode.
const (
	rootOffset = BlockSize
	headSize   = 2 * BlockSize
)

// tableNode is a copy of a node as it was when its table was made, with its place in the image.
type tableNode struct {
	node
	original, parent *node
	links            uint32
	// offset is that of the inode. It is zero until the node has been placed.
	offset int64
	// The content of a directory or a symbolic link has contentSize bytes. Its
	// last tailSize bytes follow the inode and its extended attributes, and the others lie at blocksOffset.
	contentSize, tailSize, blocksOffset int64
}

// Table has the places of a tree's nodes in an image.
type Table struct {
	byNode map[*node]*tableNode
	// own has the nodes that lie in this table, each after its parent.
	own []*tableNode
	// skipped counts the nodes that are not in byNode, since they lie in subtrees that are reused whole.
	skipped int
	// The table lies between these offsets of the image.
	start, end int64
	// layerOffsets has the offset of each layer's data, and then the end of the last.
	layerOffsets []int64
}

// BaseTable places the tree as it is now. WriteImage builds on that table once the tree has all its layers.
func (t *Tree) BaseTable() *Table {
	table := t.collect()
	for _, n := range table.own {
		n.children = maps.Clone(n.children) // Later layers change the tree's own.
	}
	table.place(headSize)
	table.layerOffsets = t.layerOffsetsFrom(table.end)
	return table
}

// Write writes a base table.
func (table *Table) Write(w io.Writer) error {
	_, err := w.Write(table.encode())
	return err
}

// WriteImage writes the image's own table, and then its head.
func (t *Tree) WriteImage(base *Table, own, head io.Writer) error {
	table := t.collect()
	table.layerOffsets = t.layerOffsetsFrom(base.end)
	root := table.own[0]
	inodes := len(table.own) + table.skipped
	table.reuse(base)
	root.offset = rootOffset
	table.place(table.layerOffsets[len(t.sizes)])
	if err := table.Write(own); err != nil {
		return err
	}
	_, err := head.Write(table.encodeHead(root, inodes, t.hasXattrs))
	return err
}

func (t *Tree) layerOffsetsFrom(start int64) []int64 {
	offsets := []int64{start}
	for i, size := range t.sizes {
		offsets = append(offsets, offsets[i]+size)
	}
	return offsets
}

// collect copies the tree's nodes into a table, breadth first, and counts their links.
func (t *Tree) collect() *Table {
	table := &Table{byNode: make(map[*node]*tableNode)}
	root := table.add(t.root, t.root)
	root.links = 2
	for i := 0; i < len(table.own); i++ { // The loop appends to own.
		dir := table.own[i]
		if size, isReused := t.changes.reuseSubtree(dir); isReused {
			table.skipped += size
			continue
		}
		for _, name := range dir.names() {
			child := table.byNode[dir.children[name]]
			if child == nil {
				child = table.add(dir.children[name], dir.original)
			}
			child.links++
			if child.isDir() {
				child.links++ // for its "."
				dir.links++   // for the child's ".."
			}
		}
	}
	return table
}

func (table *Table) add(n, parent *node) *tableNode {
	added := &tableNode{node: *n, original: n, parent: parent}
	table.byNode[n] = added
	table.own = append(table.own, added)
	return added
}

// reuse gives each node that has not changed its place in the base table, and takes it out of this one.
// The ".." of such a directory is out of date, but nothing follows that entry.
func (table *Table) reuse(base *Table) {
	belowRoot := table.own[1:]
	// A directory can be reused only if all its children are. So the files come first, and then the directories from the bottom up.
	for _, n := range belowRoot {
		if !n.isDir() {
			table.reuseNode(n, base)
		}
	}
	for _, n := range slices.Backward(belowRoot) {
		if n.isDir() {
			table.reuseNode(n, base)
		}
	}
	table.own = slices.DeleteFunc(table.own, (*tableNode).isPlaced)
}

func (n *tableNode) isPlaced() bool { return n.offset != 0 }

func (table *Table) reuseNode(n *tableNode, base *Table) {
	old := base.byNode[n.original]
	if n.isPlaced() || old == nil || !n.isSameAs(old) {
		return
	}
	for _, child := range n.children {
		if !table.byNode[child].isPlaced() {
			return
		}
	}
	n.offset = old.offset
}

// isSameAs compares all that a later layer can change of a node.
func (n *tableNode) isSameAs(old *tableNode) bool {
	sameAttributes := n.Mode == old.Mode && n.UID == old.UID && n.GID == old.GID && n.ModifiedNS == old.ModifiedNS
	return sameAttributes && n.xattrs == old.xattrs && n.links == old.links && maps.Equal(n.children, old.children)
}

// place lays out the table from an offset on: first the inodes with their tails, and then the whole blocks of content.
func (table *Table) place(start int64) {
	end := start
	for _, n := range table.own {
		n.contentSize = int64(len(table.contentOf(n)))
		n.tailSize = n.contentSize % BlockSize
		if n.tailSize > BlockSize-n.tailOffset() {
			n.tailSize = 0
		}
		if n.isPlaced() {
			continue // The root of an image lies in its head.
		}
		size := n.tailOffset() + n.tailSize
		if end%BlockSize+size > BlockSize { // An inode and its tail must lie in one block.
			end = wholeBlocks(end)
		}
		n.offset = end
		end += (size + slotSize - 1) / slotSize * slotSize
	}
	end = wholeBlocks(end)
	for _, n := range table.own {
		n.blocksOffset = end
		end += wholeBlocks(n.contentSize - n.tailSize)
	}
	table.start = start
	table.end = end
}
