package backend

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// nameOfImage returns nothing for one that is not in the directory of images.
func (b *Runtime) nameOfImage(file *os.File) string {
	if name, _ := os.Readlink(hostfile.PathOf(file)); filepath.Dir(name) == b.imagesDir && filepath.Ext(name) == builtin.Extension {
		return filepath.Base(name)
	}
	return ""
}

func (b *Runtime) openImage(name string) (*os.File, error) {
	if !builtin.IsBuiltIn(name) {
		dir, _ := os.Open(b.imagesDir) // An eviction has its lock for as long as it looks at the images' own.
		defer inUse(dir).Close()
	}
	file, err := os.Open(filepath.Join(b.imagesDir, filepath.Base(name)))
	if err != nil || filepath.Ext(name) != builtin.Extension || filepath.Base(name) != name {
		_ = file.Close()
		return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's image, %.100q, is not on this server", name)
	}
	return inUse(file), nil
}

// inUse keeps an image from being evicted for as long as the open file lasts, in a sentry too.
func inUse(file *os.File) *os.File {
	if file != nil {
		for unix.Flock(int(file.Fd()), unix.LOCK_SH) == unix.EINTR { //nolint:revive // Without the lock, a later save fails.
		}
	}
	return file
}

// isEvicted tells an image that has lost its name, and so its parts.
func (b *Runtime) isEvicted(file *os.File) bool {
	name, _ := os.Readlink(hostfile.PathOf(file))
	return filepath.Dir(name) == b.imagesDir && !builtin.IsBuiltIn(name) && filepath.Ext(name) != builtin.Extension
}

// addParts adds the data of an image's layers. One that came with an import is whole in itself.
func (b *Runtime) addParts(files *fileSet, of *os.File) (parts []*os.File) {
	name := b.nameOfImage(of)
	if name == "" || files.err != nil {
		return nil
	}
	var list builtin.Parts
	list, files.err = builtin.PartsOf(filepath.Join(b.imagesDir, name))
	for _, part := range list.Files(name) {
		parts = append(parts, files.add(func() (*os.File, error) { return open(filepath.Join(b.imagesDir, part), unix.O_RDONLY) }))
	}
	return parts
}

// wholeImage returns an image as one file.
func (b *Runtime) wholeImage(name string) (*os.File, error) {
	if builtin.IsBuiltIn(name) {
		return b.openImage(name)
	}
	var files fileSet
	defer files.close()
	first := files.add(func() (*os.File, error) { return b.openImage(name) })
	if b.addParts(&files, first); files.err != nil {
		return nil, files.err
	}
	joined, err := builtin.Join(files.files...)
	var disk unix.Statfs_t
	if err := cmp.Or(err, unix.Statfs(b.scratchDir, &disk)); err != nil {
		return nil, err
	} else if joined.Size()+1<<30 > int64(disk.Bavail)*disk.Bsize {
		return nil, errdefs.New(errdefs.NoSpace, "the host's disk has no room to put the image together; export the snapshot without it")
	}
	whole, err := hostfile.Nameless(b.scratchDir)
	for i := 0; err == nil && i < len(files.files); i++ {
		if _, err = io.Copy(whole, files.files[i]); err != nil {
			_ = whole.Close()
		}
	}
	return whole, err
}

// ImagesInUse returns the names of those that kept snapshots need. It is not sure if one cannot be read.
func (b *SnapshotStore) ImagesInUse() (images []string, sure bool) {
	names, err := b.shelf.Names()
	// One that is being written has its image locked.
	images, sure = b.runtime.neededBy(slices.DeleteFunc(names, b.shelf.IsHalfMade), func(k kept) string { return k.Image })
	return images, sure && err == nil
}
