// Package fsdiff reads a saved sandbox's files on the host, compares them, and
// plans the edits that carry changes from one sandbox to another.
//
// A manifest is untrusted. Its paths are only ever keys in memory, and its links are never followed.
package fsdiff

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/image/layer"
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

// ErrManifestTooLarge tells of that limit.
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

// NewSource borrows a file.
func NewSource(file *os.File) (*Source, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return &Source{file, [2]uint64{stat.Dev, stat.Ino}}, err
}

// Node is one name's file. A nil one does not exist.
type Node struct {
	guest.Inode
	// Target is a link's, for a device its numbers, and for a directory it may be tooDeep.
	Target   string
	runs     []run
	inMemory bool

	// For a directory. A nil child hides the image's.
	children map[string]*Node
	// ino is its number on the tree's disk, if it is there. children then has only some of its names.
	ino uint64
	// seesImage is set if the image's names show through.
	seesImage bool
}

// tooDeep marks a directory with names that are left out.
const tooDeep = "holds paths of more than 4,095 bytes"

// Type returns the S_IFMT bits, or zero.
func (n *Node) Type() uint32 {
	if n == nil {
		return 0
	}
	return n.Mode & unix.S_IFMT
}

// IsDir is false for nil.
func (n *Node) IsDir() bool { return n.Type() == unix.S_IFDIR }

// Open returns the tree of an EROFS image that this server made.
func Open(image *Source) (*Tree, error) {
	files, err := erofs.Open(image)
	if err != nil {
		return nil, err
	}
	t := &Tree{image: files, imageFile: image}
	t.root, err = t.inImage("/")
	return t, err
}

// Image returns the tree without its changes.
func (t *Tree) Image() (*Tree, error) { return Open(t.imageFile) }

// Related reports whether two trees have one image.
func Related(a, b *Tree) bool { return a.imageFile.id == b.imageFile.id }

// Layers returns the layer that has an offset, and where that changes. Without one the data is zeros up to there, or if that is 0 is missing.
type Layers func(offset uint64) (_ *Source, end uint64)

// newNode makes the node of an entry that is neither deleted nor a hard link.
func (t *Tree) newNode(entry snapshot.Entry, parent *Node) (*Node, error) {
	node := &Node{Inode: inodeOf(entry), Target: entry.Linkname}
	switch {
	case node.IsDir() && parent.seesImage && !entry.Opaque():
		below, err := t.inImage(entry.Path)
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
			node.addRun(run{int64(x.Offset + done), int64(length), source, int64(x.Source + done)})
			done += length
		}
	}
	return nil
}

func damagedEntry(entry snapshot.Entry, what string) error {
	return errdefs.New(errdefs.BadSnapshot, "the manifest's %.200q %s", entry.Path, what)
}

func (n *Node) setChild(name string, child *Node) {
	if n.children == nil {
		n.children = make(map[string]*Node)
	}
	n.children[name] = child
}

func inodeOf(entry snapshot.Entry) guest.Inode {
	return guest.Inode{Mode: entry.FileMode(), UID: uint32(entry.Uid), GID: uint32(entry.Gid), ModifiedNS: entry.ModTime.UnixNano(), Xattrs: xattrsOf(entry)}
}

func xattrsOf(entry snapshot.Entry) string {
	var all strings.Builder
	xattrs := entry.ExtendedAttributes()
	for _, name := range slices.Sorted(maps.Keys(xattrs)) {
		if !strings.HasPrefix(name, "trusted.overlay.") {
			fmt.Fprintf(&all, "%q=%q\n", name, xattrs[name])
		}
	}
	return all.String()
}

// parentOf is path.Dir for a path that is clean, in constant time.
func parentOf(name string) string { return name[:max(1, strings.LastIndexByte(name, '/'))] }

func deviceName(major, minor uint64) string { return fmt.Sprintf("%d:%d", major, minor) }

func inFS(name string) string { return cmp.Or(strings.TrimPrefix(name, "/"), ".") }

// inImage needs the name's parent to be a directory there.
func (t *Tree) inImage(name string) (*Node, error) {
	info, err := fs.Lstat(t.image, inFS(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	stat := info.Sys().(*erofs.Stat)
	node := &Node{Inode: guest.Inode{Mode: layer.UnixMode(stat.Mode), UID: stat.UID, GID: stat.GID, ModifiedNS: info.ModTime().UnixNano()}, seesImage: info.IsDir()}
	switch node.Type() {
	case unix.S_IFLNK:
		node.Target, err = fs.ReadLink(t.image, inFS(name))
	case unix.S_IFCHR, unix.S_IFBLK:
		node.Target = deviceName(uint64(unix.Major(uint64(stat.Rdev))), uint64(unix.Minor(uint64(stat.Rdev))))
	case unix.S_IFREG:
		node.Size = stat.Size
		var offset int64
		for _, part := range info.(interface{ DataRange() []erofs.DataRange }).DataRange() {
			if part.Offset >= 0 {
				node.addRun(run{offset, part.Size, t.imageFile, part.Offset})
			}
			offset += part.Size
		}
	}
	return node, err
}

// child returns the node at name, whose parent is dir.
func (t *Tree) child(dir *Node, name string) (*Node, error) {
	if !dir.IsDir() {
		return nil, nil
	}
	if node, known := dir.children[path.Base(name)]; known {
		return node, nil
	}
	if dir.ino != 0 {
		if node, found, err := t.onDisk(dir, name); found || err != nil {
			return node, err
		}
	}
	if !dir.seesImage {
		return nil, nil
	}
	return t.inImage(name)
}

// Lookup takes a clean, absolute path.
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

func (t *Tree) changedNames(dir *Node, name string) ([]string, error) {
	if dir.ino != 0 {
		return t.namesOnDisk(dir, name)
	}
	return slices.Collect(maps.Keys(dir.children)), nil
}

// names returns those in a directory that may exist. The image's are included only if asked for.
func (t *Tree) names(dir *Node, name string, withImage bool) ([]string, error) {
	if !dir.IsDir() {
		return nil, nil
	}
	names, err := t.changedNames(dir, name)
	if err != nil || !withImage || !dir.seesImage {
		return names, err
	}
	entries, err := fs.ReadDir(t.image, inFS(name))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}
