package imagecache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
)

// Need says how much the templates and the snapshots depend on an image.
type Need int

// The needs, from the least to the greatest.
const (
	Unneeded Need = iota
	// NeededAnywhere lets an image leave the disk if the object store has it. The store keeps it for whatever needs it.
	NeededAnywhere
	NeededHere
)

// NeedOf takes the name of an image's file.
type NeedOf func(image string) Need

// Discard removes images and layers at once, except for those that are in use.
func (c *Cache) Discard(names ...string) {
	for _, name := range names {
		c.removeWithParts(context.Background(), strings.TrimSuffix(name, builtin.Extension), Unneeded)
	}
}

// removeWithParts takes away a name unless it is in use, or needed more than tolerated. With an image go the parts that only it had.
func (c *Cache) removeWithParts(ctx context.Context, name string, tolerated Need) {
	<-c.loaded
	if builtin.IsBuiltIn(name) {
		return // Only Prune removes these.
	}
	if !c.inventory.isImage(name) {
		c.removeParts(name)
		return
	}
	parts, err := c.removeImages(ctx, []string{name}, tolerated)
	if err != nil {
		c.config.Log.Error("an image could not be removed", "image", name, "error", err)
	}
	c.removeParts(parts...)
}

// removeParts removes layers with their steps, base tables and steps, except for those that are in use. It leaves images alone.
func (c *Cache) removeParts(names ...string) {
	var begun []string
	for _, name := range names {
		if !c.inventory.isImage(name) && c.inventory.beginRemoval(name) {
			c.bases.forget(name)
			begun = append(begun, name)
		}
	}
	if len(begun) == 0 {
		return
	}
	steps, err := c.finishRemoval(begun)
	if err != nil {
		c.config.Log.Error("a layer could not be removed", "error", err)
		return
	}
	c.removeParts(steps...)
}

// removeImages removes those of some images that are neither in use nor needed more than tolerated. It returns their parts.
//
// Whatever uses an image has a pin, or else a lock on the image's file, until a record names the image. So the three are checked in that order.
func (c *Cache) removeImages(ctx context.Context, images []string, tolerated Need) (parts []string, _ error) {
	c.removing.Lock()
	defer c.removing.Unlock()
	defer c.inventory.unclaim(images)
	unused := slices.DeleteFunc(slices.Clone(images), func(image string) bool { return !c.inventory.claim(image) })
	if len(unused) == 0 {
		return nil, nil
	}
	dir, err := c.lockDirectory()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	unused = slices.DeleteFunc(unused, c.isOpen)
	unneeded, err := c.withoutNeeded(ctx, unused, tolerated)
	if err != nil {
		return nil, err
	}
	begun := slices.DeleteFunc(unneeded, func(image string) bool { return !c.inventory.beginRemoval(image) })
	for _, image := range begun {
		c.forgetBuiltIn(image)
	}
	return c.finishRemoval(begun)
}

// forgetBuiltIn drops what else this host has of a built-in image that is being removed. It passes over any other image.
func (c *Cache) forgetBuiltIn(name string) {
	if !builtin.IsBuiltIn(name) {
		return
	}
	c.bases.forget(name)
	if err := builtin.RemoveFromCache(c.Path(name + builtin.Extension)); err != nil {
		c.config.Log.Warn("an old built-in image stays in the user's cache", "error", err)
	}
}

// withoutNeeded leaves out the images that are needed more than tolerated. It keeps the order, and the names that are not images.
func (c *Cache) withoutNeeded(ctx context.Context, names []string, tolerated Need) ([]string, error) {
	if !slices.ContainsFunc(names, c.inventory.isImage) {
		return names, nil
	}
	needOf, err := c.config.Needs(ctx)
	if err != nil {
		return nil, err
	}
	mustStay := make(map[string]bool)
	var mustBeStored []string
	for _, name := range names {
		if !c.inventory.isImage(name) {
			continue
		}
		need := needOf(name + builtin.Extension)
		mustStay[name] = need != Unneeded
		if need == NeededAnywhere && tolerated == NeededAnywhere {
			mustBeStored = append(mustBeStored, name+builtin.Extension)
		}
	}
	for _, image := range c.keptByStore(ctx, mustBeStored) {
		mustStay[withoutExtension(image)] = false
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return mustStay[name] }), nil
}

// keptByStore returns those of some images that the object store has. While the store cannot be asked, it has none.
func (c *Cache) keptByStore(ctx context.Context, images []string) []string {
	if len(images) == 0 {
		return nil
	}
	kept, err := c.config.Remote.Stored(ctx, images) // A store that is down lists none.
	if err == nil && len(kept) > 0 {
		kept, err = c.config.Remote.Hold(ctx, kept)
	}
	if err != nil {
		c.config.Log.Warn("the images of templates and snapshots cannot be evicted", "error", err)
		return nil
	}
	return kept
}

// lockDirectory keeps the back end from opening an image that is closed now, until the file is closed.
func (c *Cache) lockDirectory() (*os.File, error) {
	dir, err := os.Open(c.config.Dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// isOpen reports whether a sentry has locked an image. In case of doubt it has.
func (c *Cache) isOpen(image string) bool {
	file, err := os.Open(c.Path(image + builtin.Extension))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	return err != nil
}

// finishRemoval follows the inventory's beginRemoval, and returns what its endRemoval does.
func (c *Cache) finishRemoval(names []string) (dependents []string, _ error) {
	err := c.removeFiles(names)
	for _, name := range names {
		var left stored
		if !builtin.IsBuiltIn(name) {
			left = c.read(name, extensions)
		}
		dependents = append(dependents, c.inventory.endRemoval(name, left)...)
	}
	return dependents, err
}

// removeFiles stops at a failure, so that nothing complete loses a file.
func (c *Cache) removeFiles(names []string) error {
	for _, extension := range extensions {
		if extension == layerdata.MapExtension {
			c.removeMaps(names)
			continue
		}
		for _, name := range names {
			err := os.Remove(c.Path(name + extension))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}
