// Package btree is a copy-on-write B+tree on pages of 4 KiB.
//
// A commit writes only the nodes that have changed, so each version shares all
// other pages with the one before. Pages are untrusted, and are checked as they are read.
package btree

import (
	"bytes"
	"fmt"
)

// Reader has a tree's pages. No page has the address 0.
type Reader interface {
	ReadPage(address uint64, page []byte) error
}

// Writer takes a tree's new pages.
type Writer interface {
	// WritePage stores a page in place of the one at old, if that is not 0, and returns its address.
	// It may overwrite the old one only if no kept version of the tree has that. After an error the old one is still allocated.
	WritePage(old uint64, page []byte) (uint64, error)
	FreePage(address uint64)
}

// Tree is one version of a tree, with the changes that are being made to it. It is not safe for concurrent use, even by readers.
type Tree struct {
	pages Reader
	// root is nil until it has been read from committed.
	root      *node
	committed Pointer
	// freed are the pages of nodes that have gone since the last commit.
	freed []uint64
	// read counts the nodes that have been read since clean ones were last dropped.
	read int
}

// mostCached bounds the clean nodes in memory, of about 10 KiB each.
const maxCachedNodes = 512

// Open returns the tree that has a root. It reads pages only as they are needed.
func Open(pages Reader, root Pointer) *Tree { return &Tree{pages: pages, committed: root} }

// begin returns the root, at the start of an operation.
func (t *Tree) begin() (*node, error) {
	if t.root == nil && t.committed.Address == 0 {
		t.root = &node{}
	}
	if t.root == nil {
		root, err := readNode(t.pages, t.committed, rootPlace)
		if err != nil {
			return nil, err
		}
		t.root = root
	}
	if t.read > maxCachedNodes {
		t.dropCleanNodes()
	}
	return t.root, nil
}

func (t *Tree) dropCleanNodes() {
	var drop func(n *node)
	drop = func(n *node) {
		for i := 0; n.level > 0 && i < len(n.items); i++ {
			if child := n.items[i].child; child != nil && child.dirty {
				drop(child)
			} else {
				n.items[i].child = nil
			}
		}
	}
	drop(t.root)
	t.read = 0
}

// child returns one of a branch's children. where is the child's place.
func (t *Tree) child(n *node, index int, where place) (*node, error) {
	if cached := n.items[index].child; cached != nil {
		return cached, nil
	}
	child, err := readNode(t.pages, decodePointer(n.items[index].value), where)
	if err != nil {
		return nil, err
	}
	n.items[index].child = child
	t.read++
	return child, nil
}

// leafFor returns the leaf that may have a key.
func (t *Tree) leafFor(key []byte) (*node, place, error) {
	n, err := t.begin()
	where := rootPlace
	for err == nil && n.level > 0 {
		index := n.childFor(key)
		where = where.of(n, index)
		n, err = t.child(n, index, where)
	}
	return n, where, err
}

// Get returns a key's value, which must not be changed.
func (t *Tree) Get(key []byte) (value []byte, found bool, err error) {
	leaf, _, err := t.leafFor(key)
	if err != nil {
		return nil, false, err
	}
	index, found := leaf.search(key)
	if !found {
		return nil, false, nil
	}
	return leaf.items[index].value, true, nil
}

// Scan visits the items from a key on, in order, for as long as visit returns true. That must not change the tree.
func (t *Tree) Scan(from []byte, visit func(key, value []byte) bool) error {
	// One leaf at a time, so that a long scan does not keep them all.
	for {
		leaf, where, err := t.leafFor(from)
		if err != nil {
			return err
		}
		first, _ := leaf.search(from)
		for _, each := range leaf.items[first:] {
			if !visit(each.key, each.value) {
				return nil
			}
		}
		if where.high == nil {
			return nil
		}
		from = where.high
	}
}

// Put sets a key's value, and keeps both. After an error nothing has changed.
func (t *Tree) Put(key, value []byte) error {
	if len(key) == 0 || len(key) > MaxKey || len(value) > MaxValue {
		return fmt.Errorf("a key of %d bytes with a value of %d does not fit", len(key), len(value))
	}
	root, err := t.begin()
	if err != nil {
		return err
	}
	if _, err := t.put(root, rootPlace, item{key: key, value: value}); err != nil {
		return err
	}
	if root.size > capacity {
		t.root = &node{dirty: true, level: root.level + 1}
		t.root.insert(0, branchItem(nil, root))
		t.root.insert(1, root.split())
	}
	return nil
}

// put may leave n too full, for its parent to split.
func (t *Tree) put(n *node, where place, added item) (changed bool, err error) {
	if n.level == 0 {
		index, found := n.search(added.key)
		switch {
		case !found:
			n.insert(index, added)
		case bytes.Equal(n.items[index].value, added.value):
			return false, nil
		default:
			n.replace(index, added)
		}
		n.dirty = true
		return true, nil
	}
	index := n.childFor(added.key)
	where = where.of(n, index)
	child, err := t.child(n, index, where)
	if err != nil {
		return false, err
	}
	changed, err = t.put(child, where, added)
	if !changed {
		return false, err
	}
	n.dirty = true
	if child.size > capacity {
		n.insert(index+1, child.split())
	}
	return true, nil
}

// Delete removes a key, and reports whether it was there. After an error nothing has changed.
func (t *Tree) Delete(key []byte) (found bool, err error) {
	root, err := t.begin()
	if err != nil {
		return false, err
	}
	found, err = t.delete(root, rootPlace, key)
	if !found {
		return false, err
	}
	for t.root.level > 0 && len(t.root.items) == 1 {
		only, err := t.child(t.root, 0, rootPlace.of(t.root, 0))
		if err != nil {
			break // The tree is only taller than it need be.
		}
		t.free(t.root)
		t.root = only
	}
	if len(t.root.items) == 0 {
		t.free(t.root)
		t.root = &node{}
	}
	return true, nil
}

// delete may leave n empty, for its parent to remove.
func (t *Tree) delete(n *node, where place, key []byte) (found bool, err error) {
	if n.level == 0 {
		index, found := n.search(key)
		if found {
			n.remove(index)
			n.dirty = true
		}
		return found, nil
	}
	index := n.childFor(key)
	child, err := t.child(n, index, where.of(n, index))
	if err != nil {
		return false, err
	}
	found, err = t.delete(child, where.of(n, index), key)
	if !found {
		return false, err
	}
	n.dirty = true
	switch {
	case len(child.items) == 0:
		t.free(child)
		n.remove(index)
		if index == 0 && len(n.items) > 0 {
			n.setFirstKey(nil)
		}
	case child.size < capacity/4:
		if !t.join(n, where, index) {
			t.join(n, where, index-1)
		}
	}
	return true, nil
}

// join makes one node of a child and the next, if they fit on a page with room to spare.
func (t *Tree) join(n *node, where place, index int) (joined bool) {
	if index < 0 || index+1 >= len(n.items) {
		return false
	}
	lower, lowerErr := t.child(n, index, where.of(n, index))
	upper, upperErr := t.child(n, index+1, where.of(n, index+1))
	if lowerErr != nil || upperErr != nil { // Whoever needs that node will be told.
		return false
	}
	if lower.size+upper.size > capacity*3/4 {
		return false
	}
	if upper.level > 0 {
		upper.setFirstKey(n.items[index+1].key)
	}
	lower.items = append(lower.items, upper.items...)
	lower.size += upper.size
	lower.dirty = true
	t.free(upper)
	n.remove(index + 1)
	return true
}

func (t *Tree) free(n *node) {
	if n.stored.Address != 0 {
		t.freed = append(t.freed, n.stored.Address)
	}
}

// Commit writes the changed nodes, and drops all but the root from memory. No copy of the tree may ever use the same stamp.
// After an error the tree has all its changes, and can be committed again.
func (t *Tree) Commit(to Writer, stamp uint64) (Pointer, error) {
	if t.root == nil {
		return t.committed, nil
	}
	for _, address := range t.freed {
		to.FreePage(address)
	}
	t.freed = nil
	if err := t.root.write(to, stamp, make([]byte, PageSize)); err != nil {
		return Pointer{}, err
	}
	t.committed = t.root.stored
	t.dropCleanNodes()
	return t.committed, nil
}

func (n *node) write(to Writer, stamp uint64, page []byte) error {
	if !n.dirty {
		return nil
	}
	for i := 0; n.level > 0 && i < len(n.items); i++ {
		child := n.items[i].child
		if child == nil || !child.dirty {
			continue
		}
		if err := child.write(to, stamp, page); err != nil {
			return err
		}
		n.items[i].value = child.stored.encode()
	}
	n.encode(stamp, page)
	address, err := to.WritePage(n.stored.Address, page)
	if err != nil {
		return err
	}
	n.stored = Pointer{address, stamp}
	n.dirty = false
	return nil
}
