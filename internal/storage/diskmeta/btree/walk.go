package btree

import "bytes"

// Walk visits the address of each node that was committed, and in order each item.
func (t *Tree) Walk(visitPage func(address uint64), visit func(key, value []byte) error) error {
	c := t.cursor()
	for !c.done() {
		next := c.head()
		if next.isSubtree {
			visitPage(next.pointer.Address)
			if err := c.descend(); err != nil {
				return err
			}
			continue
		}
		if err := visit(next.key, next.value); err != nil {
			return err
		}
		c.skip()
	}
	return nil
}

// Diff visits, in order, the keys that only one of two committed trees has, or that have different values.
// It does not read the nodes that they share.
func Diff(a, b *Tree, visit func(key []byte) error) error {
	left, right := a.cursor(), b.cursor()
	for !left.done() || !right.done() {
		if err := diffHeads(left, right, visit); err != nil {
			return err
		}
	}
	return nil
}

// diffHeads advances one cursor, or both.
func diffHeads(left, right *cursor, visit func(key []byte) error) error {
	x, y := left.head(), right.head()
	switch {
	case x.isSubtree && y.isSubtree && x.pointer == y.pointer:
		left.skip()
		right.skip()
		return nil
	case x.isSubtree && (!y.isSubtree || x.height() >= y.height()):
		return left.descend()
	case y.isSubtree:
		return right.descend()
	}
	order := bytes.Compare(x.key, y.key)
	switch {
	case right.done() || (!left.done() && order < 0):
		left.skip()
		return visit(x.key)
	case left.done() || order > 0:
		right.skip()
		return visit(y.key)
	}
	left.skip()
	right.skip()
	if bytes.Equal(x.value, y.value) {
		return nil
	}
	return visit(x.key)
}

// cursor goes through a tree in order, and can pass over a subtree unread.
type cursor struct {
	pages Reader
	// pending has the next one last.
	pending []position
}

// position is a subtree or an item.
type position struct {
	isSubtree  bool
	pointer    Pointer
	where      place
	key, value []byte
}

func (p position) height() int {
	if p.where.level == anyLevel {
		return maxLevel + 1
	}
	return p.where.level
}

func (t *Tree) cursor() *cursor {
	c := &cursor{pages: t.pages}
	if t.committed.Address != 0 {
		c.pending = []position{{isSubtree: true, pointer: t.committed, where: rootPlace}}
	}
	return c
}

func (c *cursor) done() bool { return len(c.pending) == 0 }

// head returns the zero value when the cursor is done.
func (c *cursor) head() position {
	if c.done() {
		return position{}
	}
	return c.pending[len(c.pending)-1]
}

func (c *cursor) skip() { c.pending = c.pending[:len(c.pending)-1] }

// descend replaces the next subtree with what its root has.
func (c *cursor) descend() error {
	subtree := c.head()
	c.skip()
	n, err := readNode(c.pages, subtree.pointer, subtree.where)
	if err != nil {
		return err
	}
	for i := len(n.items) - 1; i >= 0; i-- {
		each := n.items[i]
		if n.level == 0 {
			c.pending = append(c.pending, position{key: each.key, value: each.value})
		} else {
			c.pending = append(c.pending, position{isSubtree: true, pointer: decodePointer(each.value), where: subtree.where.of(n, i)})
		}
	}
	return nil
}
