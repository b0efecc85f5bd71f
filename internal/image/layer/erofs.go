package layer

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// This file encodes as much of EROFS as an image needs: extended inodes, inline attributes, and data in one piece.
// No library writes hard links, or inodes whose data lies in other files.
const (
	superblockOffset = 1024
	superblockMagic  = 0xe0f5e1e2
	blockSizeBits    = 12
	// An inode's number is its offset in slots.
	slotSize   = 32
	inodeSize  = 64
	direntSize = 12
	// xattrHeaderSize is what lies between an inode and its extended attributes. All of it may be zero.
	xattrHeaderSize = 12

	// These are bits of an inode's format.
	extendedInode = 1
	inlineTail    = 2 << 1
)

// deviceTable is an incompatible feature that changes nothing in an image without extra devices, and that Linux has known since 5.16.
// An image with extended attributes claims it, so that the sentry of release 0.1.0 refuses the whole image. That sentry would
// otherwise start, and then fail on each file that has attributes.
const deviceTable = 0x8

var direntTypes = map[uint32]byte{unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFBLK: 4, unix.S_IFIFO: 5, unix.S_IFLNK: 7}

var le = binary.LittleEndian

func (table *Table) encodeHead(root *tableNode, inodes int, hasXattrs bool) []byte {
	head := make([]byte, headSize)
	table.encodeInode(head[rootOffset:], root)
	superblock := head[superblockOffset:]
	le.PutUint32(superblock, superblockMagic)
	superblock[12] = blockSizeBits
	le.PutUint16(superblock[14:], rootOffset/slotSize)
	le.PutUint64(superblock[16:], uint64(inodes))
	le.PutUint32(superblock[36:], uint32(table.end/BlockSize))
	if hasXattrs {
		le.PutUint32(superblock[80:], deviceTable)
	}
	return head
}

func (table *Table) encode() []byte {
	encoded := make([]byte, table.end-table.start)
	for _, n := range table.own {
		if inBlocks := n.contentSize - n.tailSize; inBlocks > 0 {
			copy(encoded[n.blocksOffset-table.start:], table.contentOf(n)[:inBlocks])
		}
		if n.offset >= table.start { // The root of an image lies in its head.
			table.encodeInode(encoded[n.offset-table.start:], n)
		}
	}
	return encoded
}

// tailOffset is the size of an inode with its extended attributes.
func (n *tableNode) tailOffset() int64 {
	if n.xattrs == "" {
		return inodeSize
	}
	return inodeSize + xattrHeaderSize + int64(len(n.xattrs))
}

// encodeInode writes an inode, its extended attributes and its tail at the start of a buffer.
func (table *Table) encodeInode(inode []byte, n *tableNode) {
	format := uint16(extendedInode)
	size := n.contentSize
	// One field has the first block of the content, or a device's number.
	blockOrDevice := uint32(n.blocksOffset / BlockSize)
	switch {
	case n.tailSize > 0:
		format |= inlineTail
		copy(inode[n.tailOffset():], table.contentOf(n)[n.contentSize-n.tailSize:])
	case n.is(unix.S_IFREG) && n.Size > 0:
		size = n.Size
		blockOrDevice = uint32((table.layerOffsets[n.layer] + n.Offset) / BlockSize)
	case n.contentSize == 0:
		blockOrDevice = n.Device
	}
	if n.xattrs != "" {
		le.PutUint16(inode[2:], uint16(1+len(n.xattrs)/xattrAlignment)) // The header counts as one.
		copy(inode[inodeSize+xattrHeaderSize:], n.xattrs)
	}
	le.PutUint16(inode, format)
	le.PutUint16(inode[4:], uint16(n.Mode))
	le.PutUint64(inode[8:], uint64(size))
	le.PutUint32(inode[16:], blockOrDevice)
	le.PutUint32(inode[20:], uint32(n.offset/slotSize))
	le.PutUint32(inode[24:], n.UID)
	le.PutUint32(inode[28:], n.GID)
	le.PutUint64(inode[32:], uint64(n.ModifiedNS/1e9))
	le.PutUint32(inode[40:], uint32(n.ModifiedNS%1e9))
	le.PutUint32(inode[44:], n.links)
}

// contentOf returns a symbolic link's target or a directory's entries. Other nodes have no content in a table.
func (table *Table) contentOf(n *tableNode) []byte {
	if n.is(unix.S_IFLNK) {
		return []byte(n.Target)
	}
	if !n.isDir() {
		return nil
	}
	names := append(n.names(), ".", "..")
	slices.Sort(names)
	var content []byte
	for len(names) > 0 {
		padding := int(wholeBlocks(int64(len(content)))) - len(content)
		content = append(content, make([]byte, padding)...)
		count := countForOneBlock(names)
		content = table.appendDirectoryBlock(content, n, names[:count])
		names = names[count:]
	}
	return content
}

func countForOneBlock(names []string) int {
	used := 0
	for i, name := range names {
		used += direntSize + len(name)
		if used > BlockSize {
			return i
		}
	}
	return len(names)
}

// appendDirectoryBlock appends the fixed part of each entry, and then all the names.
func (table *Table) appendDirectoryBlock(content []byte, dir *tableNode, names []string) []byte {
	nameOffset := len(names) * direntSize
	for _, name := range names {
		child := dir.entry(name)
		content = le.AppendUint64(content, uint64(table.byNode[child].offset/slotSize))
		content = le.AppendUint16(content, uint16(nameOffset))
		content = append(content, direntTypes[child.fileType()], 0)
		nameOffset += len(name)
	}
	for _, name := range names {
		content = append(content, name...)
	}
	return content
}

func (n *tableNode) entry(name string) *node {
	switch name {
	case ".":
		return n.original
	case "..":
		return n.parent
	}
	return n.children[name]
}
