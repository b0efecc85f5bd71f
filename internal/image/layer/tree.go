package layer

import (
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Tree is the files of some layers, merged. It exists only in memory, so no path in it touches the host.
type Tree struct {
	root *node
	// data has each layer's data, and sizes has their lengths.
	data  []Data
	sizes []int64
	// These counts bound the memory and the time that a hostile layer can take.
	entries, nameBytes, steps int
	// hasXattrs is set once a layer has given any file extended attributes.
	hasXattrs bool
	changes   *changes
}

// Data is the contents of a layer's files, at the offsets that its index gives.
type Data interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// node is a file or a directory. The hard links of a file share one node.
type node struct {
	Inode
	layer int
	// children is nil unless the node is a directory.
	children map[string]*node
}

func newDirectory() *node {
	return &node{Inode: Inode{Mode: unix.S_IFDIR | 0o755}, children: make(map[string]*node)}
}

// isDir is false for a nil node.
func (n *node) isDir() bool { return n != nil && n.children != nil }

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.children)) }

// NewTree returns an empty tree. The caller closes it.
func NewTree() *Tree { return &Tree{root: newDirectory()} }

// Close closes the layers' data.
func (t *Tree) Close() {
	for _, file := range t.data {
		_ = file.Close() // It was only read.
	}
}

// Add puts a layer on top, and takes over its data. After an error, the tree can only be closed.
func (t *Tree) Add(index io.Reader, data Data) error {
	t.data = append(t.data, data)
	t.sizes = append(t.sizes, data.Size())
	entries, nameBytes, err := readIndex(index, maxAllNameBytes-t.nameBytes)
	if err != nil {
		return err
	}
	t.entries += len(entries)
	t.nameBytes += nameBytes
	if t.entries > MaxEntries {
		return errTooManyFiles
	}
	if len(t.data) > MaxLayers {
		return errdefs.New(errdefs.TooLarge, "an image may have up to %d layers", MaxLayers)
	}
	// A deletion applies only to the lower layers, wherever in its own layer it stands.
	for _, e := range entries {
		t.applyDeletion(e)
	}
	for _, e := range entries {
		if e.Kind != Create && e.Kind != HardLink {
			continue
		}
		if err := t.create(e); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) applyDeletion(e Entry) {
	switch e.Kind {
	case Delete:
		if parent := t.find(path.Dir(e.Path), followLastLink); parent.isDir() {
			delete(parent.children, path.Base(e.Path))
		}
	case Empty:
		if dir := t.find(e.Path, keepLastLink); dir.isDir() {
			clear(dir.children)
		}
	default:
	}
}

// checkEntry checks an entry of the top layer again, since the unpacker that wrote it had read hostile input.
func (t *Tree) checkEntry(e Entry) error {
	clean, err := cleanPath(e.Path)
	dataSize := t.sizes[len(t.sizes)-1]
	liesInData := e.Size >= 0 && e.Offset >= 0 && e.Offset%BlockSize == 0 && e.Size <= dataSize-e.Offset
	if clean != e.Path || !liesInData || len(e.Target) > MaxPathBytes {
		return errors.Join(errors.New("a layer's index is damaged"), err)
	}
	return nil
}

func (t *Tree) create(e Entry) error {
	if err := t.checkEntry(e); err != nil {
		return err
	}
	n, err := t.nodeFor(e)
	if err != nil {
		return err
	}
	if e.xattrs != "" {
		t.hasXattrs = true
	}
	if e.Path == "/" {
		if n.is(unix.S_IFDIR) {
			t.root.Inode = n.Inode
		}
		return nil
	}
	_, parent, err := t.walk(path.Dir(e.Path), makeDirectories)
	if err != nil {
		return errdefs.New(errdefs.Invalid, "%.200q %v", e.Path, err)
	}
	name := path.Base(e.Path)
	old := parent.children[name]
	switch {
	case n.is(unix.S_IFCHR) && n.Device == 0: // An overlay file system takes this device for a deletion.
		delete(parent.children, name)
	case n.is(unix.S_IFDIR) && old.isDir():
		t.changes.reach(old)
		old.Inode = n.Inode
	case n.is(unix.S_IFDIR):
		n.children = make(map[string]*node)
		parent.children[name] = n
	default:
		parent.children[name] = n
	}
	return nil
}

// nodeFor returns a new node for an entry of the top layer, or the existing node of a hard link's target.
func (t *Tree) nodeFor(e Entry) (*node, error) {
	if e.Kind != HardLink {
		return &node{Inode: e.Inode, layer: len(t.data) - 1}, nil
	}
	target := t.find(e.Target, keepLastLink)
	if target == nil || target.isDir() {
		return nil, errdefs.New(errdefs.Invalid, "%.200q is a hard link to %.200q, which is no file of the image", e.Path, e.Target)
	}
	return target, nil
}

func (t *Tree) open(n *node) *io.SectionReader {
	return io.NewSectionReader(t.data[n.layer], n.Offset, n.Size)
}

// Open returns the content of a regular file, or nil if the path leads to none.
func (t *Tree) Open(name string) *io.SectionReader {
	n := t.find(name, followLastLink)
	if n == nil || !n.is(unix.S_IFREG) {
		return nil
	}
	return t.open(n)
}

// IsDir reports whether a path leads to a directory.
func (t *Tree) IsDir(name string) bool { return t.find(name, followLastLink).isDir() }

// Bytes returns the size of all the layers' data.
func (t *Tree) Bytes() (total int64) {
	for _, size := range t.sizes {
		total += size
	}
	return total
}
