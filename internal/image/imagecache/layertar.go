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
	return p.writeLayer(ctx, w, name, layer.WriteLayerTar)
}

type layerWriter func(ctx context.Context, w io.Writer, index io.Reader, data io.ReaderAt) error

func (p *PinSet) writeLayer(ctx context.Context, w io.Writer, name string, write layerWriter) error {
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
	return write(ctx, w, index, data)
}
