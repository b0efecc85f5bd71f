package backend

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// imageDir is the path of the directory of images. The image cache fills it, and evicts only images that nobody has pinned.
type imageDir string

func (d imageDir) path(name string) string { return filepath.Join(string(d), name) }

// nameOf returns an open image's name, or "" if the image is not in the directory.
func (d imageDir) nameOf(image *os.File) string {
	path, _ := os.Readlink(hostfile.PathOf(image))
	if filepath.Dir(path) != string(d) || filepath.Ext(path) != builtin.Extension {
		return ""
	}
	return filepath.Base(path)
}

// isEvicted reports whether an open image has lost its name, and so its parts.
func (d imageDir) isEvicted(image *os.File) bool {
	path, _ := os.Readlink(hostfile.PathOf(image))
	// The kernel puts " (deleted)" after the extension.
	return filepath.Dir(path) == string(d) && !builtin.IsBuiltIn(path) && filepath.Ext(path) != builtin.Extension
}

// open returns a pinned image. The name may come from an import, and so is not trusted.
func (d imageDir) open(name string) (*os.File, error) {
	if !isImageName(name) {
		return nil, errNoImage(name)
	}
	if !builtin.IsBuiltIn(name) {
		// An eviction holds the directory's lock for as long as it looks at the locks of the images.
		if dir, err := os.Open(string(d)); err == nil {
			defer dir.Close()
			lockShared(dir)
		}
	}
	image, err := os.Open(d.path(name))
	if err != nil {
		return nil, errNoImage(name)
	}
	pinImage(image)
	return image, nil
}

func isImageName(name string) bool {
	return filepath.Ext(name) == builtin.Extension && filepath.Base(name) == name
}

func errNoImage(name string) error {
	return errdefs.New(errdefs.BadSnapshot, "the snapshot's image, %.100q, is not on this server", name)
}

// pinImage keeps an image from being evicted for as long as the open file lasts, in a sentry too. It passes over nil.
func pinImage(image *os.File) {
	if image != nil {
		lockShared(image)
	}
}

// lockShared reports no failure. Without the lock an image may be evicted, and a later Put says so.
func lockShared(file *os.File) {
	for {
		if err := unix.Flock(int(file.Fd()), unix.LOCK_SH); err != unix.EINTR {
			return
		}
	}
}

// addParts opens the files that hold the data of an image's layers. An image that came with an import has none.
func (d imageDir) addParts(files *fileSet, image *os.File) []*os.File {
	if files.err != nil {
		return nil
	}
	name := d.nameOf(image)
	if name == "" {
		return nil
	}
	list, err := builtin.PartsOf(d.path(name))
	if err != nil {
		files.err = err
		return nil
	}
	var parts []*os.File
	for _, part := range list.Files(name) {
		file := files.add(func() (*os.File, error) { return open(d.path(part), unix.O_RDONLY) })
		parts = append(parts, file)
	}
	return parts
}

// openWhole returns an image and its parts as one file.
func (d imageDir) openWhole(name, scratchDir string) (*os.File, error) {
	if builtin.IsBuiltIn(name) {
		return d.open(name)
	}
	var files fileSet
	defer files.close()
	image := files.add(func() (*os.File, error) { return d.open(name) })
	d.addParts(&files, image)
	if files.err != nil {
		return nil, files.err
	}
	joined, err := builtin.Join(files.files...)
	if err != nil {
		return nil, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(scratchDir, &disk); err != nil {
		return nil, err
	}
	const headroom = 1 << 30
	if joined.Size()+headroom > int64(disk.Bavail)*disk.Bsize {
		return nil, errdefs.New(errdefs.NoSpace, "the host's disk has no room to put the image together; export the snapshot without it")
	}
	return concatenate(files.files, scratchDir)
}

func concatenate(files []*os.File, scratchDir string) (*os.File, error) {
	whole, err := hostfile.Nameless(scratchDir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if _, err := io.Copy(whole, file); err != nil {
			_ = whole.Close() // It has no name, so nothing is left of it.
			return nil, err
		}
	}
	return whole, nil
}
