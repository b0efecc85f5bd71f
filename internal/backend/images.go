package backend

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/image/fetcher"
	"ramet/internal/image/layerdata"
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

// layerForm says how a layer's data is opened.
type layerForm int

const (
	asStored layerForm = iota
	// asPlainFiles is for a runtime that knows no maps.
	asPlainFiles
)

// addParts opens the files in which an image goes on. An image that came with an import has none.
func (d imageDir) addParts(files *fileSet, image *os.File, form layerForm) layerdata.Parts {
	if files.err != nil {
		return layerdata.Parts{}
	}
	name := d.nameOf(image)
	if name == "" {
		return layerdata.Parts{}
	}
	list, err := builtin.PartsOf(d.path(name))
	if err != nil {
		files.err = err
		return layerdata.Parts{}
	}
	parts := layerdata.Parts{Image: name}
	for index, part := range list.Files(name) {
		path := d.path(part)
		if filepath.Ext(part) == builtin.DataExtension && form == asStored {
			path = layerdata.StoredPath(path)
		}
		if filepath.Ext(path) == layerdata.MapExtension {
			parts.Mapped = append(parts.Mapped, index)
		}
		file := files.add(func() (*os.File, error) { return open(path, unix.O_RDONLY) })
		parts.Files = append(parts.Files, file)
	}
	if len(parts.Mapped) > 0 {
		parts.Files = append(parts.Files, d.addContent(files, name)...)
	}
	return parts
}

func (d imageDir) addContent(files *fileSet, image string) []*os.File {
	if files.err != nil {
		return nil
	}
	content, err := layerdata.OpenContent(layerdata.ContentDir(string(d), image))
	if err != nil {
		files.err = err
		return nil
	}
	files.files = append(files.files, content.Files()...)
	return content.Files()
}

// openWhole returns an image and its parts as one file.
func (d imageDir) openWhole(name, scratchDir string) (*os.File, error) {
	if builtin.IsBuiltIn(name) {
		return d.open(name)
	}
	var files fileSet
	defer files.close()
	image := files.add(func() (*os.File, error) { return d.open(name) })
	parts := d.addParts(&files, image, asStored)
	if files.err != nil {
		return nil, files.err
	}
	joined, err := parts.After(image)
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
	return copyToNameless(io.NewSectionReader(d.explaining(joined, name), 0, joined.Size()), scratchDir)
}

// explaining gives the errors of an image's reader their cause.
func (d imageDir) explaining(image io.ReaderAt, name string) io.ReaderAt {
	return fetcher.ExplainingReader{Reader: image, ImagesDir: string(d), Image: name}
}

func copyToNameless(content io.Reader, scratchDir string) (*os.File, error) {
	whole, err := hostfile.Nameless(scratchDir)
	if err != nil {
		return nil, err
	}
	// The wrapper hides ReadFrom, with which io.CopyBuffer would not use the buffer.
	if _, err := io.CopyBuffer(struct{ io.Writer }{whole}, content, make([]byte, 4<<20)); err != nil {
		_ = whole.Close() // It has no name, so nothing is left of it.
		return nil, err
	}
	return whole, nil
}
