package imagecache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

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
		c.remover.removeWithParts(context.Background(), strings.TrimSuffix(name, builtin.Extension), Unneeded)
	}
}

// removeWithImages removes some layers and the images that have them, except for what is in use or needed more than tolerated.
func (c *Cache) removeWithImages(ctx context.Context, layers []string, tolerated Need) {
	for _, image := range c.inventory.imagesWith(layers) {
		c.remover.removeWithParts(ctx, image, tolerated)
	}
	c.remover.removeParts(layers...)
}

// remover is the only one who takes complete files out of the directory.
type remover struct {
	cache *Cache
	// mu is held while images are checked and removed. It is taken after the cache's evicting.
	mu sync.Mutex
}

// removeWithParts takes away a name unless it is in use, or needed more than tolerated. With an image go the parts that only it had.
func (r *remover) removeWithParts(ctx context.Context, name string, tolerated Need) {
	<-r.cache.loaded
	if builtin.IsBuiltIn(name) {
		return // Only Prune removes these.
	}
	if !r.cache.inventory.isImage(name) {
		r.removeParts(name)
		return
	}
	parts, err := r.removeImages(ctx, []string{name}, tolerated)
	if err != nil {
		r.cache.config.Log.Error("an image could not be removed", "image", name, "error", err)
	}
	r.removeParts(parts...)
}

// removeParts removes layers with their steps, base tables and steps, except for those that are in use. It leaves images alone.
func (r *remover) removeParts(names ...string) {
	var begun []string
	for _, name := range names {
		if !r.cache.inventory.isImage(name) && r.cache.inventory.beginRemoval(name) {
			r.cache.bases.forget(name)
			begun = append(begun, name)
		}
	}
	if len(begun) == 0 {
		return
	}
	steps, err := r.finishRemoval(begun)
	if err != nil {
		r.cache.config.Log.Error("a layer could not be removed", "error", err)
		return
	}
	r.removeParts(steps...)
}

// removeImages removes those of some images that are neither in use nor needed more than tolerated. It returns their parts.
//
// Whatever uses an image has a pin, or else a lock on the image's file, until a record names the image. So the three are checked in that order.
func (r *remover) removeImages(ctx context.Context, images []string, tolerated Need) (parts []string, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.cache.inventory.unclaim(images)
	unused := slices.DeleteFunc(slices.Clone(images), func(image string) bool { return !r.cache.inventory.claim(image) })
	if len(unused) == 0 {
		return nil, nil
	}
	dir, err := r.lockDirectory()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	unused = slices.DeleteFunc(unused, r.isOpen)
	unneeded, err := r.withoutNeeded(ctx, unused, tolerated)
	if err != nil {
		return nil, err
	}
	begun := slices.DeleteFunc(unneeded, func(image string) bool { return !r.cache.inventory.beginRemoval(image) })
	for _, image := range begun {
		r.forgetBuiltIn(image)
	}
	return r.finishRemoval(begun)
}

// forgetBuiltIn drops what else this host has of a built-in image that is being removed. It passes over any other image.
func (r *remover) forgetBuiltIn(name string) {
	if !builtin.IsBuiltIn(name) {
		return
	}
	r.cache.bases.forget(name)
	if err := builtin.RemoveFromCache(r.cache.Path(name + builtin.Extension)); err != nil {
		r.cache.config.Log.Warn("an old built-in image stays in the user's cache", "error", err)
	}
}

// withoutNeeded leaves out the images that are needed more than tolerated. It keeps the order, and the names that are not images.
func (r *remover) withoutNeeded(ctx context.Context, names []string, tolerated Need) ([]string, error) {
	if !slices.ContainsFunc(names, r.cache.inventory.isImage) {
		return names, nil
	}
	needOf, err := r.cache.config.Needs(ctx)
	if err != nil {
		return nil, err
	}
	mustStay := make(map[string]bool)
	var mustBeStored []string
	for _, name := range names {
		if !r.cache.inventory.isImage(name) {
			continue
		}
		need := needOf(name + builtin.Extension)
		mustStay[name] = need != Unneeded
		if need == NeededAnywhere && tolerated == NeededAnywhere {
			mustBeStored = append(mustBeStored, name+builtin.Extension)
		}
	}
	for _, image := range r.keptByStore(ctx, mustBeStored) {
		mustStay[withoutExtension(image)] = false
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return mustStay[name] }), nil
}

// keptByStore returns those of some images that the object store has. While the store cannot be asked, it has none.
func (r *remover) keptByStore(ctx context.Context, images []string) []string {
	if len(images) == 0 {
		return nil
	}
	kept, err := r.cache.config.Remote.Stored(ctx, images) // A store that is down lists none.
	if err == nil && len(kept) > 0 {
		kept, err = r.cache.config.Remote.Hold(ctx, kept)
	}
	if err != nil {
		r.cache.config.Log.Warn("the images of templates and snapshots cannot be evicted", "error", err)
		return nil
	}
	return kept
}

// lockDirectory keeps the back end from opening an image that is closed now, until the file is closed.
func (r *remover) lockDirectory() (*os.File, error) {
	dir, err := os.Open(r.cache.config.Dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// awaitClosed waits a little for images whose sandboxes have just been deleted, since those end in the background.
// If another build has one of the images open, eviction takes that image later.
func (r *remover) awaitClosed(images []string) {
	const timeout, interval = 2 * time.Second, 5 * time.Millisecond
	deadline := time.Now().Add(timeout)
	for _, image := range images {
		for r.isOpen(image) && time.Now().Before(deadline) {
			time.Sleep(interval)
		}
	}
}

// isOpen reports whether a sentry has locked an image. In case of doubt it has.
func (r *remover) isOpen(image string) bool {
	file, err := os.Open(r.cache.Path(image + builtin.Extension))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	return err != nil
}

// finishRemoval follows the inventory's beginRemoval, and returns what its endRemoval does.
func (r *remover) finishRemoval(names []string) (dependents []string, _ error) {
	err := r.removeFiles(names)
	for _, name := range names {
		var left stored
		if !builtin.IsBuiltIn(name) {
			left = r.cache.read(name, extensions)
		}
		dependents = append(dependents, r.cache.inventory.endRemoval(name, left)...)
	}
	return dependents, err
}

// removeFiles stops at a failure, so that nothing complete loses a file.
func (r *remover) removeFiles(names []string) error {
	for _, extension := range extensions {
		if extension == layerdata.MapExtension {
			r.cache.removeMaps(names)
			continue
		}
		for _, name := range names {
			err := os.Remove(r.cache.Path(name + extension))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}
