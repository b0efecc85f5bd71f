package imagecache

import (
	"context"
	"io"
	"os"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
)

// WriteLayerTar writes one layer as an OCI tar, with its whiteouts.
func (p *PinSet) WriteLayerTar(ctx context.Context, w io.Writer, name string) error {
	p.pin(name + builtin.IndexExtension)
	index, err := os.Open(p.cache.Path(name + builtin.IndexExtension))
	if err != nil {
		return err
	}
	defer index.Close()
	data, err := p.cache.OpenData(name)
	if err != nil {
		return err
	}
	defer data.Close()
	return layer.WriteLayerTar(ctx, w, index, data)
}
