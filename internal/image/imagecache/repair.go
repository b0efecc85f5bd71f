package imagecache

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
)

// ObjectCheck says how closely a repair looks at the objects in the store.
type ObjectCheck int

// The checks, from the cheapest to the most thorough.
const (
	CheckNothing ObjectCheck = iota
	// CheckSizes finds the objects that are missing or cut off, and downloads none.
	CheckSizes
	// CheckContent downloads every object.
	CheckContent
)

// ErrOtherData says that the disk's copy of a file is not the one that the store was given.
var ErrOtherData = errors.New("this disk has other data than was stored")

// repair uploads again those objects of a pinned image that the store has lost or damaged. It passes over the data of lazy layers.
func (c *Cache) repair(ctx context.Context, image string, check ObjectCheck) (repaired int, _ error) {
	files, err := c.filesNeededBy(image)
	if err != nil {
		return 0, err
	}
	var mismatches []error
	for _, name := range append(files, image) {
		count, err := c.repairFile(ctx, name, check)
		repaired += count
		if errors.Is(err, ErrOtherData) {
			mismatches = append(mismatches, fmt.Errorf("%s: %w", name, err))
			continue
		}
		if err != nil {
			return repaired, err
		}
	}
	return repaired, errors.Join(mismatches...)
}

func (c *Cache) repairFile(ctx context.Context, name string, check ObjectCheck) (repaired int, _ error) {
	path := c.Path(name)
	if filepath.Ext(name) == builtin.DataExtension {
		path = layerdata.StoredPath(path)
	}
	data, err := layerdata.Open(path)
	if err != nil {
		return 0, err
	}
	defer data.Close()
	if !data.IsWhole() {
		return 0, nil
	}
	return c.config.Remote.Repair(ctx, name, data, check)
}

// repairStore does not fail the pull, since the image works on this node.
func (p *pull) repairStore(ctx context.Context, image string) {
	cache := p.pins.cache
	check := p.objectCheck()
	if check == CheckNothing || cache.config.Remote.Access().Location == "" {
		return
	}
	repaired, err := cache.repair(ctx, image, check)
	if repaired > 0 {
		cache.config.Log.Warn("objects that were missing or damaged in the object store have been stored again", "image", p.reference, "objects", repaired)
		p.notify(fmt.Sprintf("repaired missing or damaged objects in the object store: %d", repaired))
	}
	if err != nil {
		cache.config.Log.Error("an image could not be checked or repaired in the object store", "image", p.reference, "error", err)
		p.notify("the object store's copy could not be checked or repaired; the server's log says why")
	}
}

func (p *pull) objectCheck() ObjectCheck {
	if p.needsWholeLayers || p.storeHasFailed.Load() {
		return CheckContent
	}
	if p.checksStore {
		return CheckSizes
	}
	return CheckNothing
}
