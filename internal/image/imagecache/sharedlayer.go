package imagecache

import (
	"context"

	"ramet/internal/image/builtin"
)

// FetchLayer pins a layer, and first downloads it if only the object store has it.
func (p *PinSet) FetchLayer(ctx context.Context, layer string) (isHere bool, err error) {
	index := layer + builtin.IndexExtension
	if p.Use(index) {
		return true, nil
	}
	files := []string{layer + builtin.DataExtension, index} // The index comes last, since it makes the layer complete.
	held, err := p.cache.config.Remote.Hold(ctx, files)
	if err != nil || len(held) < len(files) {
		return false, err
	}
	for _, file := range files {
		_, err := p.cache.downloads.Do(ctx, "shared "+file, nil, func(ctx context.Context, _ func(int64)) (struct{}, error) {
			return struct{}{}, p.downloadFile(ctx, file)
		})
		if err != nil {
			return false, err
		}
	}
	return p.Use(index), nil
}
