package imagecache

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"ramet/internal/image/builtin"
)

// These extensions come on top of those in package builtin.
const (
	// partialExtension marks a file that is still being written.
	partialExtension = ".partial"
	// stepExtension marks a symbolic link to the index of the layer that a build's step has made.
	stepExtension = ".step"
)

func isPartial(file string) bool { return filepath.Ext(file) == partialExtension }

func withoutExtension(file string) string { return strings.TrimSuffix(file, filepath.Ext(file)) }

// Path returns the path of a file in the directory.
func (c *Cache) Path(file string) string { return filepath.Join(c.config.Dir, file) }

func (c *Cache) exists(file string) bool {
	_, err := os.Stat(c.Path(file))
	return err == nil
}

// IsHere reports whether an image is on the disk.
func (c *Cache) IsHere(record Record) bool { return c.exists(record.Image) }

// isComplete reports whether the files of a name make up an image, a layer, a cached step or a base table.
func (c *Cache) isComplete(name string) bool {
	for _, extension := range []string{builtin.Extension, builtin.IndexExtension, stepExtension} {
		if c.exists(name + extension) {
			return true
		}
	}
	// Unlike an image's own table, a base table has no list of parts beside it.
	return c.exists(name+builtin.TableExtension) && !c.exists(name+builtin.PartsExtension)
}

// fileGroups has the files of each name, which they share but for their extensions.
type fileGroups map[string][]fs.FileInfo

// scan lists the projects' files, and leaves out the built-in images.
func (c *Cache) scan() fileGroups {
	entries, _ := os.ReadDir(c.config.Dir) // What cannot be listed is left alone.
	groups := make(fileGroups)
	for _, entry := range entries {
		if builtin.IsBuiltIn(entry.Name()) && !isPartial(entry.Name()) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			continue // The file has just been removed.
		}
		name := withoutExtension(entry.Name())
		groups[name] = append(groups[name], info)
	}
	return groups
}

// byLastUse returns the names, the least recently used first.
func (g fileGroups) byLastUse() []string {
	return slices.SortedFunc(maps.Keys(g), func(a, b string) int { return cmp.Compare(lastUse(g[a]), lastUse(g[b])) })
}

func lastUse(files []fs.FileInfo) (unixNano int64) {
	for _, file := range files {
		unixNano = max(unixNano, file.ModTime().UnixNano())
	}
	return unixNano
}

func diskBytes(files []fs.FileInfo) (total int64) {
	for _, file := range files {
		total += file.Sys().(*syscall.Stat_t).Blocks * 512
	}
	return total
}

// Bytes returns the disk space of the images in a scope, or of all images if the scope is empty.
func (c *Cache) Bytes(scope string) (total int64) {
	for name, files := range c.scan() {
		if strings.HasPrefix(name, scope) {
			total += diskBytes(files)
		}
	}
	return total
}

// BytesOf returns the size of some layers' data.
func (c *Cache) BytesOf(layers []string) (total int64) {
	for _, name := range layers {
		total += c.sizeOf(builtin.DataFile(name))
	}
	return total
}

// sizeOf returns zero for a file that is missing.
func (c *Cache) sizeOf(file string) int64 {
	info, err := os.Stat(c.Path(file))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Recent returns up to limit images, the most recently used first.
func (c *Cache) Recent(limit int) []string {
	var images []string
	for _, name := range slices.Backward(c.scan().byLastUse()) {
		if len(images) < limit && c.exists(name+builtin.Extension) {
			images = append(images, name+builtin.Extension)
		}
	}
	return images
}
