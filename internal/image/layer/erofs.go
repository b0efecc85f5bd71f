package layer

import (
	"encoding/binary"
	"io"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// What follows is as much of EROFS as an image needs: long inodes, and data in one run. No
// library writes hard links, or data that lies elsewhere.
const (
	superblockAt = 1024
	slotSize     = 32
	inodeSize    = 64
	direntSize   = 12

	longInode  = 1
	inlineTail = 2 << 1
)

var direntTypes = map[uint32]byte{unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFBLK: 4, unix.S_IFIFO: 5, unix.S_IFLNK: 7}

var le = binary.LittleEndian

// An image's bytes are its head, a base table, its layers' data, and its own table.
//
// A table has inodes and directories. The base table is that of the lower layers, and is shared by all
// images on those, so the image's own has only what differs. The head has the superblock and
// the root, whose number has only 16 bits.
const (
	rootAt   = BlockSize
	headSize = 2 * BlockSize
)

// placed is a node as it was when it got its place.
type placed struct {
	node
	origin, parent *node
	links          uint32
	at             int64
	// A directory's or a link's content has its whole blocks at blocksAt, and its tail after the inode.
	size, tail, blocksAt int64
}

// Table is the places of a tree's nodes.
type Table struct {
	byNode map[*node]*placed
	// own are those that lie in this table, from start to end.
	own        []*placed
	start, end int64
	layerAt    []int64
}

// BaseTable places the tree as it is now, for WriteImage to build on once it has all its layers.
func (t *Tree) BaseTable() *Table {
	table := t.collect()
	table.place(headSize, nil)
	table.layerAt = t.layersFrom(table.end)
	return table
}

func (t *Tree) layersFrom(start int64) []int64 {
	starts := []int64{start}
	for i, size := range t.sizes {
		starts = append(starts, starts[i]+size)
	}
	return starts
}

// WriteImage writes the image's own table, and then its head.
func (t *Tree) WriteImage(base *Table, own, head io.Writer) error {
	table := t.collect()
	table.layerAt = t.layersFrom(base.end)
	root, count := table.own[0], len(table.own)
	table.reuse(base)
	table.place(table.layerAt[len(t.sizes)], root)
	bytes := table.render()
	if _, err := own.Write(bytes); err != nil {
		return err
	}
	bytes = make([]byte, headSize)
	table.writeInode(bytes[rootAt:], root)
	superblock := bytes[superblockAt:]
	le.PutUint32(superblock, 0xe0f5e1e2)
	superblock[12] = 12 // the block size, as a shift
	le.PutUint16(superblock[14:], rootAt/slotSize)
	le.PutUint64(superblock[16:], uint64(count))
	le.PutUint32(superblock[36:], uint32(table.end/BlockSize))
	_, err := head.Write(bytes)
	return err
}

// Write writes a base table.
func (table *Table) Write(w io.Writer) error {
	_, err := w.Write(table.render())
	return err
}

// collect lists each node after its parent.
func (t *Tree) collect() *Table {
	table := &Table{byNode: make(map[*node]*placed)}
	add := func(n, parent *node) {
		table.byNode[n] = &placed{node: *n, origin: n, parent: parent}
		table.byNode[n].children = maps.Clone(n.children)
		table.own = append(table.own, table.byNode[n])
	}
	add(t.root, t.root)
	table.own[0].links = 2
	for i := 0; i < len(table.own); i++ {
		dir := table.own[i]
		for _, name := range dir.names() {
			child := dir.children[name]
			if table.byNode[child] == nil {
				add(child, dir.origin)
			}
			if table.byNode[child].links++; child.isDir() {
				table.byNode[child].links++
				dir.links++
			}
		}
	}
	return table
}

// reuse gives what has not changed its place in the base. Such a directory's ".." is out of date, and nothing follows that.
func (table *Table) reuse(base *Table) {
	for _, dirs := range []bool{false, true} {
		for _, p := range slices.Backward(table.own[1:]) {
			old := base.byNode[p.origin]
			same := p.isDir() == dirs && old != nil && old.links == p.links && maps.Equal(old.children, p.children) &&
				old.Mode == p.Mode && old.UID == p.UID && old.GID == p.GID && old.ModifiedNS == p.ModifiedNS
			for _, child := range p.children {
				same = same && table.byNode[child].at != 0
			}
			if same {
				p.at = old.at
			}
		}
	}
	table.own = slices.DeleteFunc(table.own, func(p *placed) bool { return p.at != 0 })
}

func (table *Table) place(start int64, inHead *placed) {
	end := start
	for _, p := range table.own {
		p.size = int64(len(p.content(table.byNode)))
		if p.tail = p.size % BlockSize; p.tail > BlockSize-inodeSize {
			p.tail = 0
		}
		if p == inHead {
			p.at = rootAt
			continue
		} else if end%BlockSize+inodeSize+p.tail > BlockSize {
			end = wholeBlocks(end)
		}
		p.at, end = end, end+(inodeSize+p.tail+slotSize-1)/slotSize*slotSize
	}
	end = wholeBlocks(end)
	for _, p := range table.own {
		p.blocksAt, end = end, end+wholeBlocks(p.size-p.tail)
	}
	table.start, table.end = start, end
}

func (table *Table) render() []byte {
	bytes := make([]byte, table.end-table.start)
	for _, p := range table.own {
		if p.size > p.tail {
			copy(bytes[p.blocksAt-table.start:], p.content(table.byNode)[:p.size-p.tail])
		}
		if p.at >= table.start {
			table.writeInode(bytes[p.at-table.start:], p)
		}
	}
	return bytes
}

func (p *placed) content(byNode map[*node]*placed) (content []byte) {
	if p.is(unix.S_IFLNK) {
		return []byte(p.Target)
	} else if !p.isDir() {
		return nil
	}
	names := append(p.names(), ".", "..")
	for slices.Sort(names); len(names) > 0; {
		count, used := 0, 0
		for ; count < len(names) && used+direntSize+len(names[count]) <= BlockSize; count++ {
			used += direntSize + len(names[count])
		}
		content = append(content, make([]byte, wholeBlocks(int64(len(content)))-int64(len(content)))...)
		var text []byte
		for _, name := range names[:count] {
			child := p.children[name]
			switch name {
			case ".":
				child = p.origin
			case "..":
				child = p.parent
			}
			content = le.AppendUint16(le.AppendUint64(content, uint64(byNode[child].at/slotSize)), uint16(count*direntSize+len(text)))
			content, text = append(content, direntTypes[child.Mode&unix.S_IFMT], 0), append(text, name...)
		}
		content, names = append(content, text...), names[count:]
	}
	return content
}

func (table *Table) writeInode(inode []byte, p *placed) {
	format, size, place := uint16(longInode), p.size, uint32(p.blocksAt/BlockSize)
	switch {
	case p.tail > 0:
		format |= inlineTail
		copy(inode[inodeSize:], p.content(table.byNode)[p.size-p.tail:])
	case p.is(unix.S_IFREG) && p.Size > 0:
		size, place = p.Size, uint32((table.layerAt[p.layer]+p.Offset)/BlockSize)
	case p.size == 0:
		place = p.Device
	}
	le.PutUint16(inode, format)
	le.PutUint16(inode[4:], uint16(p.Mode))
	le.PutUint64(inode[8:], uint64(size))
	for i, field := range []uint32{place, uint32(p.at / slotSize), p.UID, p.GID} {
		le.PutUint32(inode[16+4*i:], field)
	}
	le.PutUint64(inode[32:], uint64(p.ModifiedNS/1e9))
	le.PutUint32(inode[40:], uint32(p.ModifiedNS%1e9))
	le.PutUint32(inode[44:], p.links)
}
