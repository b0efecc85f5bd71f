package imagecache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
)

// Share returns once every node can fetch an image. Where the remote is optional, a failed upload is only logged.
func (c *Cache) Share(ctx context.Context, project, image string) error {
	err := c.Upload(ctx, project, image)
	if err == nil || !c.config.IsRemoteOptional || ctx.Err() != nil {
		return err
	}
	c.config.Log.Warn("an image stays only on the disk until the image store takes it", "image", image, "error", err)
	return nil
}

// DiscardLazy removes the layers that lack some of their data, with the images that have those layers.
// It reports whether all have gone, which they have not if something uses one. The layers that stay never need the store again.
func (c *Cache) DiscardLazy() (areGone bool, _ error) {
	names, _, err := c.list()
	if err != nil {
		return false, err
	}
	lazy := make(map[string]bool)
	for name, has := range names {
		if !slices.Contains(has, layerdata.MapExtension) {
			continue
		}
		lacksData, err := c.makeWholeIfFetched(name)
		if err != nil {
			return false, fmt.Errorf("the layer %s: %w", name, err)
		}
		if lacksData {
			lazy[name] = true
		}
	}
	for name, has := range names {
		if kindOf(has) != kindImage {
			continue
		}
		parts, _ := builtin.PartsOf(c.Path(name + builtin.Extension)) // An unreadable image keeps its layers.
		if slices.ContainsFunc(parts.Layers, func(layer string) bool { return lazy[layer] }) {
			c.Discard(name)
		}
	}
	areGone = true
	for layer := range lazy {
		c.Discard(layer)
		areGone = areGone && !c.exists(layer+layerdata.MapExtension)
	}
	return areGone, nil
}

// makeWholeIfFetched passes over a map that is gone, and over a damaged one, which no store would mend.
func (c *Cache) makeWholeIfFetched(layerName string) (lacksData bool, _ error) {
	c.inventory.pin(layerName)
	defer c.inventory.unpin(layerName)
	isWhole, err := c.contents.of(layerName).MakeWhole(layerName)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, layerdata.ErrDamagedMap) {
		return false, nil
	}
	return !isWhole, err
}

// RemoteFiles returns the names that the images and layers on the disk have in the remote.
// The remote must keep those files, since a part of their data may not have been fetched yet.
func (c *Cache) RemoteFiles() ([]string, error) {
	entries, err := os.ReadDir(c.config.Dir)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		switch filepath.Ext(entry.Name()) {
		case builtin.Extension:
			names = append(names, entry.Name())
		case builtin.IndexExtension:
			names = append(names, entry.Name(), builtin.DataFile(withoutExtension(entry.Name())))
		}
	}
	return names, nil
}
