package fsdiff

import (
	"archive/tar"
	"errors"
	"io"
	"path"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Overlay lays a manifest of format 1 over the image, and keeps all of it in memory.
func (t *Tree) Overlay(manifest io.Reader, layerOf Layers) error {
	var failure error
	t.layerOf = layerOf
	byPath := map[string]*Node{"/": t.root}
	limited := &io.LimitedReader{R: manifest, N: MaxManifestBytes}
	err := snapshot.ReadManifest(limited, func(entry snapshot.Entry) {
		if failure == nil {
			failure = t.add(entry, byPath)
		}
	})
	if limited.N == 0 {
		return ErrManifestTooLarge
	}
	return errors.Join(err, failure)
}

func (t *Tree) add(entry snapshot.Entry, byPath map[string]*Node) error {
	if len(byPath) > MaxEntries {
		return errdefs.New(errdefs.TooLarge, "only up to %d changed files can be compared", MaxEntries)
	}
	if entry.Path == "/" {
		t.root.Inode = inodeOf(entry)
		t.root.Mode = unix.S_IFDIR | t.root.Mode&0o7777
		return nil
	}
	parent := byPath[parentOf(entry.Path)]
	if len(entry.Path) > MaxPathBytes {
		if parent.IsDir() {
			parent.Target = tooDeep
		}
		if entry.Typeflag != tar.TypeReg {
			return nil
		}
		parent = &Node{Inode: t.root.Inode} // It is kept only for a shorter name that may link to it.
	}
	if _, twice := byPath[entry.Path]; twice || !parent.IsDir() {
		return damagedEntry(entry, "is out of place")
	}
	node, err := t.newNode(entry, parent)
	if err != nil {
		return err
	}
	if entry.Deleted() {
		node = nil
	} else if entry.Typeflag == tar.TypeLink {
		if linked := byPath[path.Join("/", entry.Linkname)]; linked != nil && !linked.IsDir() {
			node = linked
		} // Otherwise it shows as a file of no known type.
	}
	parent.setChild(path.Base(entry.Path), node)
	byPath[entry.Path] = node
	return nil
}
