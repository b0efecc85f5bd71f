package fsdiff

import (
	"errors"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// maxLoadedBytes bounds the memory of what one request reads of a disk: about a million and a half files.
const maxLoadedBytes = 512 << 20

var errTooManyChanges = errdefs.New(errdefs.TooLarge, "the files that differ take more than %d MiB to list; compare states that share more", maxLoadedBytes>>20)

// Mount lays a disk of format 2 over the image, and reads of it only what is asked for. layers are the disk's own.
func (t *Tree) Mount(disk *diskmeta.Disk, layers []*Source) error {
	ino, inode, err := disk.Upper()
	if err != nil {
		return snapshot.DamagedDisk(err)
	}
	t.disk = disk
	t.layerOf = func(offset uint64) (*Source, uint64) {
		span, found := disk.SpanOf(diskmeta.Range{Start: offset, End: offset + 1})
		if !found {
			return nil, 0
		}
		return layers[span.Layer], span.End
	}
	t.root.Inode = inodeOf(snapshot.EntryOf("/", &inode))
	t.root.ino = ino
	return nil
}

func (t *Tree) charge(bytes int) error {
	t.loadedBytes += bytes
	if t.loadedBytes > maxLoadedBytes {
		return errTooManyChanges
	}
	return nil
}

// onDisk returns the node at name, whose parent is dir. One that is found and nil hides the image's.
func (t *Tree) nodeOnDisk(dir *Node, name string) (_ *Node, found bool, err error) {
	entry, found, err := t.disk.Lookup(dir.ino, path.Base(name))
	if err != nil {
		return nil, false, snapshot.DamagedAt(name, err)
	}
	if !found || entry.IsWhiteout() || entry.Type == unix.S_IFSOCK || len(name) > MaxPathBytes {
		return nil, found, nil
	}
	inode, err := t.disk.Child(dir.ino, entry)
	if err != nil {
		return nil, false, snapshot.DamagedAt(name, err)
	}
	node, err := t.newNode(snapshot.EntryOf(name, &inode), dir)
	if err != nil {
		return nil, false, err
	}
	const nodeSize, runSize = 200, 32
	if err := t.charge(nodeSize + len(name) + len(node.Target) + len(node.Xattrs) + runSize*len(node.runs)); err != nil {
		return nil, false, err
	}
	if !node.IsDir() {
		return node, true, nil
	}
	node.ino = entry.Ino
	dir.setChild(entry.Name, node) // Each path below it is looked up from the root.
	return node, true, t.markIfTooDeep(node, name)
}

func (t *Tree) markIfTooDeep(dir *Node, name string) error {
	room := MaxPathBytes - len(name) - 1
	if room >= unix.NAME_MAX {
		return nil
	}
	names, err := t.namesOnDisk(dir, name)
	if slices.ContainsFunc(names, func(child string) bool { return len(child) > room }) {
		dir.Target = tooDeep
	}
	return err
}

func (t *Tree) namesOnDisk(dir *Node, name string) (names []string, err error) {
	err = t.disk.List(dir.ino, func(entry diskmeta.Entry) error {
		const stringSize = 16
		names = append(names, entry.Name)
		return t.charge(stringSize + len(entry.Name))
	})
	if err != nil && !errors.Is(err, errTooManyChanges) {
		return nil, snapshot.DamagedAt(name, err)
	}
	return names, err
}

// diskChanges is nil unless two trees both have a disk of format 2.
type diskChanges diskmeta.Changes

func compareDisks(a, b *Tree) (diskChanges, error) {
	if a.disk == nil || b.disk == nil {
		return nil, nil
	}
	changes, err := diskmeta.Compare(a.disk.Store, b.disk.Store, MaxEntries)
	if errors.Is(err, diskmeta.ErrTooManyChanges) { // Then a walk of both is no worse.
		return nil, nil
	}
	if err != nil {
		return nil, snapshot.DamagedDisk(err)
	}
	return diskChanges(changes), nil
}

// namesIn returns the only names that can differ in two directories of one path, if that is known.
func (c diskChanges) namesIn(a, b *Node) (names []string, known bool) {
	if c == nil || !a.IsDir() || !b.IsDir() || a.ino == 0 || a.ino != b.ino || a.seesImage != b.seesImage {
		return nil, false
	}
	return slices.Collect(maps.Keys(c[a.ino])), true
}
