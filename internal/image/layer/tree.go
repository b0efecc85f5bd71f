package layer

import (
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Tree is the files of some layers, merged. It is only ever in memory, so no path in it touches the host.
type Tree struct {
	root *node
	// data has each layer's file, and sizes their lengths.
	data    []*os.File
	sizes   []int64
	entries int
	// nameBytes and steps bound the memory and the time that a hostile layer can take.
	nameBytes, steps int
}

const maxSteps = 200_000_000

// node is shared by a file's hard links.
type node struct {
	Inode
	layer    int
	children map[string]*node
}

func newDirectory() *node {
	return &node{Inode: Inode{Mode: unix.S_IFDIR | 0o755}, children: make(map[string]*node)}
}

func (n *node) isDir() bool { return n != nil && n.children != nil }

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.children)) }

// NewTree returns an empty one.
func NewTree() *Tree { return &Tree{root: newDirectory()} }

// Close closes the layers' data.
func (t *Tree) Close() {
	for _, file := range t.data {
		_ = file.Close() // It was only read.
	}
}

// Add lays a layer on top, and takes over its data. After an error the tree is of no more use.
func (t *Tree) Add(index io.Reader, data *os.File) error {
	t.data = append(t.data, data)
	info, err := data.Stat()
	if err != nil {
		return err
	}
	t.sizes = append(t.sizes, info.Size())
	entries, err := readIndex(index, &t.nameBytes)
	if t.entries += len(entries); err != nil {
		return err
	} else if t.entries > MaxEntries {
		return errTooManyFiles
	} else if len(t.data) > MaxLayers {
		return errdefs.New(errdefs.TooLarge, "an image may have up to %d layers", MaxLayers)
	}
	// A deletion is of what lies below, wherever in the layer it stands.
	for _, e := range entries {
		if e.Kind == Delete {
			if parent := t.find(path.Dir(e.Path), true); parent.isDir() {
				delete(parent.children, path.Base(e.Path))
			}
		} else if dir := t.find(e.Path, false); e.Kind == Empty && dir.isDir() {
			clear(dir.children)
		}
	}
	for _, e := range entries {
		if e.Kind == Create || e.Kind == HardLink {
			if err := t.create(e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Tree) create(e Entry) error {
	n := &node{Inode: e.Inode, layer: len(t.data) - 1}
	// The unpacker has read hostile input, so its index is checked again.
	if clean, err := cleanPath(e.Path); clean != e.Path || e.Size < 0 || e.Offset < 0 || e.Offset%BlockSize != 0 || e.Size > t.sizes[n.layer]-e.Offset || len(e.Target) > MaxPathBytes {
		return errors.Join(errors.New("a layer's index is damaged"), err)
	}
	if e.Kind == HardLink {
		if n = t.find(e.Target, false); n == nil || n.isDir() {
			return errdefs.New(errdefs.Invalid, "%.200q is a hard link to %.200q, which is no file of the image", e.Path, e.Target)
		}
	}
	if e.Path == "/" {
		if n.is(unix.S_IFDIR) {
			t.root.Inode = n.Inode
		}
		return nil
	}
	_, parent, err := t.walk(path.Dir(e.Path), true, true)
	if err != nil {
		return errdefs.New(errdefs.Invalid, "%.200q %v", e.Path, err)
	}
	name := path.Base(e.Path)
	switch old := parent.children[name]; {
	case n.is(unix.S_IFCHR) && n.Device == 0: // Overlays take this device for a deletion.
		delete(parent.children, name)
	case n.is(unix.S_IFDIR) && old.isDir():
		old.Inode = n.Inode
	case n.is(unix.S_IFDIR):
		n.children = make(map[string]*node)
		fallthrough
	default:
		parent.children[name] = n
	}
	return nil
}

// find returns nil if there is no such file.
func (t *Tree) find(name string, followLast bool) *node {
	_, n, _ := t.walk(name, followLast, false)
	return n
}

// walk follows links within the tree. It returns the path without them, and its
// node if it has one. With makeDirs, it makes the directories that are missing.
func (t *Tree) walk(name string, followLast, makeDirs bool) (resolved string, n *node, err error) {
	const mostLinks, deepest = 40, MaxPathBytes / 2
	nodes, names := []*node{t.root}, []string{""}
	for rest, links := strings.Split(name, "/"), 0; len(rest) > 0; {
		part, dir := rest[0], nodes[len(nodes)-1]
		if t.steps++; t.steps > maxSteps {
			return "", nil, errors.New("lies below too many links")
		}
		if rest = rest[1:]; part == "" || part == "." {
			continue
		} else if part == ".." {
			if len(nodes) > 1 {
				nodes, names = nodes[:len(nodes)-1], names[:len(names)-1]
			} else if makeDirs {
				return "", nil, errors.New("lies below a link that leads out of the image")
			}
			continue
		} else if dir != nil && !dir.isDir() || len(nodes) > deepest || len(part) > maxNameBytes {
			return "", nil, errors.New("lies below a file, or too deep")
		}
		var next *node
		if dir != nil {
			if next = dir.children[part]; next == nil && makeDirs {
				next = newDirectory()
				if dir.children[part], t.entries = next, t.entries+1; t.entries > MaxEntries {
					return "", nil, errTooManyFiles
				}
			}
		}
		if next == nil || !next.is(unix.S_IFLNK) || (len(rest) == 0 && !followLast) {
			nodes, names = append(nodes, next), append(names, part)
			continue
		}
		if links++; links > mostLinks {
			return "", nil, errors.New("lies below a loop of links")
		}
		if rest = append(strings.Split(next.Target, "/"), rest...); path.IsAbs(next.Target) {
			nodes, names = nodes[:1], names[:1]
		}
	}
	if n = nodes[len(nodes)-1]; makeDirs && !n.isDir() {
		return "", nil, errors.New("lies below a file")
	}
	return path.Join("/", strings.Join(names, "/")), n, nil
}

func (t *Tree) open(n *node) *io.SectionReader {
	return io.NewSectionReader(t.data[n.layer], n.Offset, n.Size)
}

// Open returns the content of a regular file, or nil.
func (t *Tree) Open(name string) *io.SectionReader {
	if n := t.find(name, true); n != nil && n.is(unix.S_IFREG) {
		return t.open(n)
	}
	return nil
}

// IsDir reports whether a path leads to a directory.
func (t *Tree) IsDir(name string) bool { return t.find(name, true).isDir() }

// Bytes is the size of all the layers' data.
func (t *Tree) Bytes() (total int64) {
	for _, size := range t.sizes {
		total += size
	}
	return total
}
