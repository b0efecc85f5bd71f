package fsdiff

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// The most that one tree may have changed over its image.
const (
	MaxEntries       = 1 << 20
	MaxPathBytes     = 4095
	maxRuns          = 16 << 20
	MaxManifestBytes = 256 << 20
)

// ErrManifestTooLarge says that a manifest has more than MaxManifestBytes, or too many extents.
var ErrManifestTooLarge = errdefs.New(errdefs.TooLarge, "the list of the sandbox's files takes more than %d MiB", MaxManifestBytes>>20)

// Tree is an image with a manifest or a disk laid over it. It is not safe for concurrent use.
type Tree struct {
	image     fs.FS
	imageFile *Source
	root      *Node
	layerOf   Layers
	runs      int

	// disk is set by Mount.
	disk        *diskmeta.Disk
	loadedBytes int
}

// Source is an immutable file that holds data.
type Source struct {
	io.ReaderAt
	// id is the same for two that are one file.
	id [2]uint64
}

// NewSource makes a Source of a file, which the caller must keep open.
func NewSource(file *os.File) (*Source, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return &Source{ReaderAt: file, id: [2]uint64{stat.Dev, stat.Ino}}, err
}

// Layers returns the layer that has an offset, and where that changes. Without one the data is zeros up to there, or if that is 0 is missing.
type Layers func(offset uint64) (_ *Source, end uint64)

// newNode makes the node of an entry that is neither deleted nor a hard link.
func (t *Tree) newNode(entry snapshot.Entry, parent *Node) (*Node, error) {
	node := &Node{Inode: inodeOf(entry), Target: entry.Linkname}
	switch {
	case node.IsDir() && parent.seesImage && !entry.Opaque():
		below, err := t.nodeInImage(entry.Path)
		node.seesImage = below.IsDir()
		return node, err
	case node.Type() == unix.S_IFCHR || node.Type() == unix.S_IFBLK:
		node.Target = deviceName(uint64(entry.Devmajor), uint64(entry.Devminor))
	case node.Type() == unix.S_IFREG:
		node.Size = entry.Size
		return node, t.addRuns(node, entry)
	}
	return node, nil
}

func (t *Tree) addRuns(node *Node, entry snapshot.Entry) error {
	for _, x := range entry.Extents {
		for done := uint64(0); done < x.Length; {
			source, end := t.layerOf(x.Source + done)
			if end == 0 {
				return damagedEntry(entry, "has data in no layer")
			}
			t.runs++
			if t.runs > maxRuns {
				return ErrManifestTooLarge
			}
			length := min(x.Length-done, end-x.Source-done)
			node.addRun(run{offset: int64(x.Offset + done), length: int64(length), source: source, at: int64(x.Source + done)})
			done += length
		}
	}
	return nil
}

func damagedEntry(entry snapshot.Entry, what string) error {
	return errdefs.New(errdefs.BadSnapshot, "the manifest's %.200q %s", entry.Path, what)
}

// parentOf is path.Dir for a path that is clean, in constant time.
func parentOf(name string) string { return name[:max(1, strings.LastIndexByte(name, '/'))] }

// child returns the node at name, whose parent is dir.
func (t *Tree) child(dir *Node, name string) (*Node, error) {
	if !dir.IsDir() {
		return nil, nil
	}
	if node, known := dir.children[path.Base(name)]; known {
		return node, nil
	}
	if dir.ino != 0 {
		if node, found, err := t.nodeOnDisk(dir, name); found || err != nil {
			return node, err
		}
	}
	if !dir.seesImage {
		return nil, nil
	}
	return t.nodeInImage(name)
}

// Lookup returns the node at a clean, absolute path, or nil if there is none.
func (t *Tree) Lookup(name string) (*Node, error) {
	if name == "/" {
		return t.root, nil
	}
	parent, err := t.Lookup(parentOf(name))
	if err != nil {
		return nil, err
	}
	return t.child(parent, name)
}

// changedNames returns the names in a directory that differ from the image, those that are removed included.
func (t *Tree) changedNames(dir *Node, name string) ([]string, error) {
	if dir.ino != 0 {
		return t.namesOnDisk(dir, name)
	}
	return slices.Collect(maps.Keys(dir.children)), nil
}

// namesInDir returns all names that may exist in a directory, in any order and perhaps twice.
func (t *Tree) namesInDir(dir *Node, name string) ([]string, error) {
	if !dir.IsDir() {
		return nil, nil
	}
	names, err := t.changedNames(dir, name)
	if err != nil || !dir.seesImage {
		return names, err
	}
	entries, err := fs.ReadDir(t.image, inFS(name))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// hasAny reports whether a directory has one of some names.
func (t *Tree) hasAny(dir string, names ...string) (bool, error) {
	for _, name := range names {
		if node, err := t.Lookup(path.Join(dir, name)); node != nil || err != nil {
			return node != nil, err
		}
	}
	return false, nil
}

// glob returns the paths that may exist, and match a clean, absolute pattern. It follows no links.
func (t *Tree) glob(pattern string) (found []string, err error) {
	if !strings.Contains(pattern, "*") {
		return []string{pattern}, nil
	}
	dirs, err := t.glob(parentOf(pattern))
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		node, err := t.Lookup(dir)
		if err != nil {
			return nil, err
		}
		names, err := t.namesInDir(node, dir)
		if err != nil {
			return nil, err
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if matched, _ := path.Match(path.Base(pattern), name); matched { // A bad pattern matches nothing.
				found = append(found, path.Join(dir, name))
			}
		}
	}
	return found, nil
}
