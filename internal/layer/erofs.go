package layer

import (
	"encoding/binary"
	"io"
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

// placed is a node with its place in the image.
type placed struct {
	*node
	parent *node
	links  uint32
	at     int64
	// A directory's or a link's content has its whole blocks at blocksAt, and its tail after the inode.
	size, tail, blocksAt int64
}

// WriteImage writes the tree's directories and inodes. The layers' data must follow them, in order.
func (t *Tree) WriteImage(w io.Writer) error {
	all, byNode := t.collect()
	end := int64(BlockSize) // The root comes first, since its number has only 16 bits.
	for _, p := range all {
		p.size = int64(len(p.content(byNode)))
		if p.tail = p.size % BlockSize; p.tail > BlockSize-inodeSize {
			p.tail = 0
		}
		if end%BlockSize+inodeSize+p.tail > BlockSize {
			end = wholeBlocks(end)
		}
		p.at, end = end, end+(inodeSize+p.tail+slotSize-1)/slotSize*slotSize
	}
	end = wholeBlocks(end)
	for _, p := range all {
		p.blocksAt, end = end, end+wholeBlocks(p.size-p.tail)
	}
	image, layerAt := make([]byte, end), []int64{end}
	for i, size := range t.sizes {
		layerAt = append(layerAt, layerAt[i]+size)
	}
	for number, p := range all {
		content := p.content(byNode)
		copy(image[p.blocksAt:], content[:p.size-p.tail])
		copy(image[p.at+inodeSize:], content[p.size-p.tail:])
		p.writeInode(image[p.at:], uint32(number+1), layerAt[p.layer])
	}
	superblock := image[superblockAt:]
	le.PutUint32(superblock, 0xe0f5e1e2)
	superblock[12] = 12 // the block size, as a shift
	le.PutUint16(superblock[14:], uint16(all[0].at/slotSize))
	le.PutUint64(superblock[16:], uint64(len(all)))
	le.PutUint32(superblock[36:], uint32(layerAt[len(t.sizes)]/BlockSize))
	_, err := w.Write(image)
	return err
}

func (t *Tree) collect() (all []*placed, byNode map[*node]*placed) {
	all = []*placed{{node: t.root, parent: t.root, links: 2}}
	byNode = map[*node]*placed{t.root: all[0]}
	for i := 0; i < len(all); i++ {
		dir := all[i]
		for _, name := range dir.names() {
			child := dir.children[name]
			if byNode[child] == nil {
				byNode[child] = &placed{node: child, parent: dir.node}
				all = append(all, byNode[child])
			}
			if byNode[child].links++; child.isDir() {
				byNode[child].links++
				dir.links++
			}
		}
	}
	return all, byNode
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
				child = p.node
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

func (p *placed) writeInode(inode []byte, number uint32, layerAt int64) {
	format, size, place := uint16(longInode), p.size, uint32(p.blocksAt/BlockSize)
	switch {
	case p.tail > 0:
		format |= inlineTail
	case p.is(unix.S_IFREG) && p.Size > 0:
		size, place = p.Size, uint32((layerAt+p.Offset)/BlockSize)
	case p.size == 0:
		place = p.Device
	}
	le.PutUint16(inode, format)
	le.PutUint16(inode[4:], uint16(p.Mode))
	le.PutUint64(inode[8:], uint64(size))
	for i, field := range []uint32{place, number, p.UID, p.GID} {
		le.PutUint32(inode[16+4*i:], field)
	}
	le.PutUint64(inode[32:], uint64(p.ModifiedNS/1e9))
	le.PutUint32(inode[40:], uint32(p.ModifiedNS%1e9))
	le.PutUint32(inode[44:], p.links)
}
