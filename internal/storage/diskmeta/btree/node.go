package btree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// The sizes. Any two items fit on a page together, so a node that is too full can always be split.
const (
	PageSize = 4096
	MaxKey   = 320
	MaxValue = 1024

	// maxLevel is far more than a tree that fills all pages needs.
	maxLevel = 24
	// A page begins with its stamp, its level and its number of items.
	headerSize  = 8 + 1 + 2
	pointerSize = 16
)

// Pointer names one version of a node. The zero value is the empty tree.
type Pointer struct {
	Address uint64
	// Stamp tells apart the nodes that two copies of a tree have written to one address.
	Stamp uint64
}

func (p Pointer) encode() []byte {
	encoded := binary.LittleEndian.AppendUint64(make([]byte, 0, pointerSize), p.Address)
	return binary.LittleEndian.AppendUint64(encoded, p.Stamp)
}

func decodePointer(encoded []byte) Pointer {
	return Pointer{binary.LittleEndian.Uint64(encoded), binary.LittleEndian.Uint64(encoded[8:])}
}

// item is a key with its value. In a branch the value is a pointer, and the key
// is the least that the child may have. A branch's first key is empty.
type item struct {
	key, value []byte
	// child is set once it has been read.
	child *node
}

func (i item) size() int {
	return lengthSize(i.key) + len(i.key) + lengthSize(i.value) + len(i.value)
}

func lengthSize(field []byte) int {
	if len(field) < 0x80 {
		return 1
	}
	return 2
}

// node is a leaf if its level is 0.
type node struct {
	// stored is where it was last read or written. If it is dirty, then so are all above it.
	stored Pointer
	dirty  bool
	level  int
	items  []item
	// size is that of its items on a page.
	size int
}

const capacity = PageSize - headerSize

// search returns where a key is, or would be inserted.
func (n *node) search(key []byte) (index int, found bool) {
	low, high := 0, len(n.items)
	for low < high {
		middle := (low + high) / 2
		switch order := bytes.Compare(n.items[middle].key, key); {
		case order == 0:
			return middle, true
		case order < 0:
			low = middle + 1
		default:
			high = middle
		}
	}
	return low, false
}

// childFor returns the index of the child that may have a key.
func (n *node) childFor(key []byte) int {
	index, found := n.search(key)
	if found {
		return index
	}
	return index - 1
}

func (n *node) insert(index int, added item) {
	n.items = slices.Insert(n.items, index, added)
	n.size += added.size()
}

func (n *node) remove(index int) {
	n.size -= n.items[index].size()
	n.items = slices.Delete(n.items, index, index+1)
}

func (n *node) replace(index int, with item) {
	n.size += with.size() - n.items[index].size()
	n.items[index] = with
}

// setFirstKey is for a branch.
func (n *node) setFirstKey(key []byte) {
	first := n.items[0]
	first.key = key
	n.replace(0, first)
}

// split moves the upper half of the items to a new node, and returns the parent's item for that.
func (n *node) split() item {
	count, size := 0, 0
	for count < len(n.items)-1 && size < n.size/2 {
		size += n.items[count].size()
		count++
	}
	upper := &node{dirty: true, level: n.level, items: slices.Clone(n.items[count:]), size: n.size - size}
	n.items = slices.Delete(n.items, count, len(n.items))
	n.size = size
	separator := upper.items[0].key
	if upper.level > 0 {
		upper.setFirstKey(nil)
	}
	return branchItem(separator, upper)
}

func branchItem(key []byte, child *node) item {
	return item{key: key, value: child.stored.encode(), child: child}
}

func (n *node) encode(stamp uint64, page []byte) {
	clear(page)
	out := binary.LittleEndian.AppendUint64(page[:0], stamp)
	out = append(out, byte(n.level))
	out = binary.LittleEndian.AppendUint16(out, uint16(len(n.items)))
	for _, each := range n.items {
		out = binary.AppendUvarint(out, uint64(len(each.key)))
		out = binary.AppendUvarint(out, uint64(len(each.value)))
		out = append(out, each.key...)
		out = append(out, each.value...)
	}
}

// place is what its parents demand of a node. Levels that fall by one rule out a cycle.
// Bounds that do not overlap rule out a node with two parents, and so a tree that is larger than its pages.
type place struct {
	// level is anyLevel for the root.
	level int
	// Its keys are at least low, and less than high unless that is nil.
	low, high []byte
}

const anyLevel = -1

var rootPlace = place{level: anyLevel}

// of returns the place of one of n's children.
func (p place) of(n *node, index int) place {
	p.level = n.level - 1
	if index > 0 {
		p.low = n.items[index].key
	}
	if index+1 < len(n.items) {
		p.high = n.items[index+1].key
	}
	return p
}

// readNode trusts nothing on the page.
func readNode(pages Reader, at Pointer, where place) (*node, error) {
	page := make([]byte, PageSize)
	err := pages.ReadPage(at.Address, page)
	if err != nil {
		return nil, fmt.Errorf("the node at %d cannot be read: %w", at.Address, err)
	}
	n, err := decodeNode(page, at)
	if err == nil {
		err = n.checkPlace(where)
	}
	if err != nil {
		return nil, fmt.Errorf("the node at %d %w", at.Address, err)
	}
	return n, nil
}

var (
	errCutOff     = errors.New("has an item that is cut off or too large")
	errOutOfOrder = errors.New("has keys that are out of order")
)

func decodeNode(page []byte, at Pointer) (*node, error) {
	if binary.LittleEndian.Uint64(page) != at.Stamp {
		return nil, errors.New("is not the one that its parent names")
	}
	count := int(binary.LittleEndian.Uint16(page[9:]))
	if count == 0 || count > capacity/3 {
		return nil, errors.New("has an impossible number of items")
	}
	n := &node{stored: at, level: int(page[8]), items: make([]item, count)}
	rest := page[headerSize:]
	for i := range n.items {
		keySize, first := binary.Uvarint(rest)
		valueSize, second := binary.Uvarint(rest[max(first, 0):])
		if first <= 0 || second <= 0 || keySize > MaxKey || valueSize > MaxValue {
			return nil, errCutOff
		}
		rest = rest[first+second:]
		end := keySize + valueSize
		if end > uint64(len(rest)) || (n.level > 0 && valueSize != pointerSize) {
			return nil, errCutOff
		}
		n.items[i] = item{key: rest[:keySize:keySize], value: rest[keySize:end:end]}
		n.size += n.items[i].size()
		rest = rest[end:]
	}
	return n, nil
}

func (n *node) checkPlace(where place) error {
	if n.level > maxLevel || (where.level != anyLevel && n.level != where.level) {
		return errors.New("is at the wrong depth")
	}
	isBranch := n.level > 0
	if isBranch != (len(n.items[0].key) == 0) {
		return errOutOfOrder
	}
	for i := 1; i < len(n.items); i++ {
		if bytes.Compare(n.items[i-1].key, n.items[i].key) >= 0 {
			return errOutOfOrder
		}
	}
	keyed := n.items
	if isBranch {
		keyed = keyed[1:]
	}
	if len(keyed) == 0 {
		return nil
	}
	if bytes.Compare(keyed[0].key, where.low) < 0 {
		return errOutOfOrder
	}
	if where.high != nil && bytes.Compare(keyed[len(keyed)-1].key, where.high) >= 0 {
		return errOutOfOrder
	}
	return nil
}
