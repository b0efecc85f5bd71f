package template

import (
	"context"
	"io"
	"strings"

	"ramet/internal/sys/errdefs"
)

// uploadPrefix in a --from names files that were sent ahead of the build. They are cached as a step is, and evicted as one.
const uploadPrefix = "upload:"

// HasUpload reports whether a build can copy from one.
func (c *Catalog) HasUpload(project, name string) bool {
	desk := c.library.Desk(project)
	defer desk.Close()
	_, found := desk.CachedStep(keyOf(uploadPrefix, name))
	return found
}

// Upload stores a tar under a name.
func (c *Catalog) Upload(ctx context.Context, project, name string, files io.Reader) error {
	desk := c.library.Desk(project)
	defer desk.Close()
	layer, err := desk.Unpack(ctx, files, "")
	if err == nil {
		desk.CacheStep(keyOf(uploadPrefix, name), layer)
	}
	return err
}

func (b *builder) uploaded(name string) (*stage, error) {
	if layer, found := b.desk.CachedStep(keyOf(uploadPrefix, strings.TrimPrefix(name, uploadPrefix))); found {
		return &stage{layers: []string{layer}}, nil
	}
	return nil, errdefs.New(errdefs.Invalid, "its files have not been uploaded, or have been evicted since")
}
