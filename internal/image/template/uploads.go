package template

import (
	"context"
	"io"
)

// uploadPrefix in a --from names files that were sent ahead of the build. They are cached and evicted as a step's layer is.
const uploadPrefix = "upload:"

func uploadKey(name string) string { return keyOf(uploadPrefix, name) }

// HasUpload reports whether a build can copy from an upload.
func (c *Catalog) HasUpload(project, name string) bool {
	pins := c.images.NewPinSet(project)
	defer pins.Close()
	_, found := pins.CachedStep(uploadKey(name))
	return found
}

// Upload stores a tar under a name.
func (c *Catalog) Upload(ctx context.Context, project, name string, files io.Reader) error {
	pins := c.images.NewPinSet(project)
	defer pins.Close()
	layerName, err := pins.Unpack(ctx, files, "")
	if err != nil {
		return err
	}
	pins.CacheStep(uploadKey(name), layerName)
	return nil
}
