// Package layer owns the formats in which an image's layers are stored, and turns layers into a root file system without copying them.
//
// A layer is unpacked once, into its data and an index (unpack.go, store.go, index.go). A Tree merges the
// indexes of several layers in memory. An image is only the directories and inodes of such a tree,
// as EROFS (erofs.go), whose block numbers go on into the layers' data as if that data followed it.
package layer

import (
	"path"
	"slices"
	"strings"

	"ramet/internal/sys/errdefs"
)

// Limits on one image.
const (
	MaxLayers       = 127
	MaxEntries      = 2 << 20
	MaxPathBytes    = 4095
	maxNameBytes    = 255
	maxAllNameBytes = 256 << 20
)

var errTooManyFiles = errdefs.New(errdefs.TooLarge, "an image may have up to %d files in all its layers, with %d MiB of names and extended attributes", MaxEntries, maxAllNameBytes>>20)

// BlockSize is what a file's data is aligned to, so that it can be mapped.
const BlockSize = 4096

// wholeBlocks rounds a size up to a multiple of BlockSize.
func wholeBlocks(bytes int64) int64 { return (bytes + BlockSize - 1) &^ (BlockSize - 1) }

// cleanPath returns a path of an archive as a clean and absolute one.
func cleanPath(name string) (string, error) {
	relative := path.Clean(strings.TrimLeft(name, "/"))
	if relative == ".." || strings.HasPrefix(relative, "../") {
		return "", errdefs.New(errdefs.Invalid, "the path %.200q leads out of the archive", name)
	}
	isTooLong := func(part string) bool { return len(part) > maxNameBytes }
	if len(relative) >= MaxPathBytes || slices.ContainsFunc(strings.Split(relative, "/"), isTooLong) {
		return "", errdefs.New(errdefs.Invalid, "the path %.200q is too long", name)
	}
	return path.Join("/", relative), nil
}
