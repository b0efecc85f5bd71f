package btree

import "bytes"

// Scrub gives put new content for each page of the committed tree that holds more than its items need.
// The tree with those in place has the same items, addresses and stamps.
//
// A branch's key stays when the item that it was copied from is deleted. The shortest key that parts
// the same two children is the beginning of a present key, and is never longer, so it fits in its place.
func (t *Tree) Scrub(put func(address uint64, page []byte) error) error {
	if t.committed.Address == 0 {
		return nil
	}
	_, _, err := t.scrub(t.committed, rootPlace, put)
	return err
}

// scrub returns the first and the last key below a node.
func (t *Tree) scrub(at Pointer, where place, put func(uint64, []byte) error) (first, last []byte, err error) {
	n, err := readNode(t.pages, at, where)
	if err != nil {
		return nil, nil, err
	}
	first, last = n.items[0].key, n.items[len(n.items)-1].key
	for i := 0; n.level > 0 && i < len(n.items); i++ {
		childFirst, childLast, err := t.scrub(decodePointer(n.items[i].value), where.of(n, i), put)
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			first = childFirst
		} else {
			n.items[i].key = shortestAfter(last, childFirst)
		}
		last = childLast
	}
	stored, scrubbed := make([]byte, PageSize), make([]byte, PageSize)
	if err := t.pages.ReadPage(at.Address, stored); err != nil {
		return nil, nil, err
	}
	n.encode(at.Stamp, scrubbed)
	if bytes.Equal(stored, scrubbed) {
		return first, last, nil
	}
	return first, last, put(at.Address, scrubbed)
}

// shortestAfter returns the shortest beginning of high that is greater than low, which is less than high.
func shortestAfter(low, high []byte) []byte {
	same := 0
	for same < len(low) && low[same] == high[same] {
		same++
	}
	return high[:same+1]
}
