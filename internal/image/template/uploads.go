package template

import (
	"context"
	"io"

	"ramet/internal/image/build"
	"ramet/internal/image/build/frontend"
)

// uploadKey is for files that were sent ahead of a build. They are cached and evicted as a step's layer is.
func uploadKey(name string) string { return build.KeyOf(frontend.UploadPrefix, name) }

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
