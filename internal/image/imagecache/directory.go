package imagecache

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"ramet/internal/image/builtin"
	"ramet/internal/image/fetcher"
	"ramet/internal/image/layerdata"
)

// These extensions come on top of those in package builtin.
const (
	// partialExtension marks a file that is still being written.
	partialExtension = ".partial"
	// stepExtension marks a symbolic link to the index of the layer that a build's step has made.
	stepExtension = ".step"
)

// extensions are all that a name can have, in the order of their removal.
// Those that make an image or a layer complete come first, so that a crash leaves nothing that looks usable.
var extensions = []string{
	builtin.Extension, builtin.IndexExtension, builtin.TableExtension, builtin.PartsExtension, builtin.DataExtension, stepExtension,
	layerdata.MapExtension, fetcher.ListExtension,
}

func withoutExtension(file string) string { return strings.TrimSuffix(file, filepath.Ext(file)) }

func scopeOf(name string) string { return builtin.ScopeOf(name) }

// Path returns the path of a file in the directory.
func (c *Cache) Path(file string) string { return filepath.Join(c.config.Dir, file) }

func (c *Cache) exists(file string) bool {
	_, err := os.Stat(c.Path(file))
	return err == nil
}

// IsHere reports whether an image is on the disk.
func (c *Cache) IsHere(record Record) bool { return c.exists(record.Image) }

// kindOf takes the extensions of a name's files.
func kindOf(has []string) kind {
	switch {
	case len(has) == 0:
		return kindAbsent
	case slices.Contains(has, builtin.Extension):
		return kindImage
	case slices.Contains(has, builtin.IndexExtension):
		return kindLayer
	case slices.Contains(has, stepExtension):
		return kindStep
	// Unlike an image's own table, a base table has no list of parts beside it.
	case slices.Contains(has, builtin.TableExtension) && !slices.Contains(has, builtin.PartsExtension):
		return kindBaseTable
	}
	return kindIncomplete
}

// listing has the extensions of each name in the directory.
type listing map[string][]string

// list returns the names, the built-in images' too, and apart from them the files that are not complete.
func (c *Cache) list() (_ listing, partial []string, _ error) {
	dir, err := os.Open(c.config.Dir)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	files, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, nil, err
	}
	names := make(listing)
	for _, file := range files {
		extension := filepath.Ext(file)
		if extension == partialExtension {
			partial = append(partial, file)
		}
		if slices.Contains(extensions, extension) {
			name := withoutExtension(file)
			names[name] = append(names[name], extension)
		}
	}
	return names, partial, nil
}

// read looks at those of a name's files that have one of some extensions.
func (c *Cache) read(name string, candidates []string) (found stored) {
	var has []string
	for _, extension := range candidates {
		info, err := os.Lstat(c.Path(name + extension))
		if err != nil {
			continue
		}
		has = append(has, extension)
		found.bytes += diskBytes(info)
		if info.ModTime().After(found.usedAt) {
			found.usedAt = info.ModTime()
		}
	}
	found.kind = kindOf(has)
	if found.kind == kindStep {
		index, _ := os.Readlink(c.Path(name + stepExtension)) // Without a target, the step counts as one whose layer has gone.
		found.refersTo = []string{withoutExtension(index)}
	}
	if found.kind == kindImage && !builtin.IsBuiltIn(name) {
		parts, err := builtin.PartsOf(c.Path(name + builtin.Extension))
		if err != nil {
			c.config.Log.Error("no layer of a project can be removed while one of its images cannot be read", "image", name, "error", err)
			found.isUnreadable = true
			return found
		}
		found.refersTo = append(parts.Layers, parts.Base)
	}
	return found
}

// note brings the inventory up to date, after a name has got a new file.
func (c *Cache) note(name string) {
	if builtin.IsBuiltIn(name) {
		return
	}
	c.inventory.pin(name)
	defer c.inventory.unpin(name)
	c.noting.Lock()
	found := c.read(name, extensions)
	unknown := c.inventory.update(name, found)
	c.noting.Unlock()
	if found.kind != kindImage {
		return
	}
	for _, part := range unknown {
		c.note(part)
	}
}

// removePartial removes the files that an earlier server was still writing. It returns the projects' names.
func (c *Cache) removePartial() (listing, error) {
	names, partial, err := c.list()
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, file := range partial {
		failures = append(failures, os.Remove(c.Path(file)))
	}
	maps.DeleteFunc(names, func(name string, _ []string) bool { return builtin.IsBuiltIn(name) })
	return names, errors.Join(failures...)
}

// load fills the inventory, and then removes what a crash has left. It reads a file of each image, so the server's start does not wait for it.
func (c *Cache) load(names listing) {
	found := make(map[string]stored, len(names))
	for name, has := range names {
		found[name] = c.read(name, has)
	}
	newestFirst := func(a, b string) int { return found[b].usedAt.Compare(found[a].usedAt) }
	for _, name := range slices.SortedFunc(maps.Keys(found), newestFirst) {
		c.inventory.addOldest(name, found[name])
	}
	close(c.loaded)

	c.remover.removeParts(c.inventory.leftovers()...)
	for _, scope := range c.contents.scopes() {
		c.tidyContent(scope)
	}
}

// scopes returns every scope that has had a file or content.
func (c *Cache) scopes() []string {
	all := slices.Concat(c.inventory.scopes(), c.contents.scopes())
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func diskBytes(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// Bytes returns the disk space of the images in a scope, with the files that are still being written.
func (c *Cache) Bytes(scope string) int64 {
	<-c.loaded
	total, tempFiles := c.inventory.filesOf(scope)
	total += c.contents.of(scope).Bytes()
	for _, file := range tempFiles {
		if info, err := file.Stat(); err == nil { // It may just have been closed.
			total += diskBytes(info)
		}
	}
	return total
}

// BytesOf returns the size of some layers' data.
func (c *Cache) BytesOf(layers []string) (total int64) {
	for _, name := range layers {
		data, err := c.OpenData(name)
		if err != nil {
			continue // The layer is gone.
		}
		total += data.Size()
		_ = data.Close() // It was only read.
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
	<-c.loaded
	return c.inventory.recentImages(limit)
}
