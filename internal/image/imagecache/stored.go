package imagecache

import (
	"context"
	"os"
	"path/filepath"

	"ramet/internal/image/builtin"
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
