package imagecache

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
)

// RebuildWithoutXattrs makes an image as release 0.1.0 had it, if the project has the same image with its extended attributes.
// A snapshot that such a server has exported runs only on those very bytes. If the project has no such image, it does nothing.
func (p *PinSet) RebuildWithoutXattrs(ctx context.Context, image string) error {
	layers, err := p.findLayersWithXattrs(image)
	if err != nil || layers == nil {
		return err
	}
	for _, name := range layers {
		if err := p.storeWithoutXattrs(ctx, name); err != nil {
			return err
		}
	}
	_, err = p.Assemble(ctx, withoutXattrs(layers))
	return err
}

// findLayersWithXattrs pins the image that would have some name if it had no attributes, and returns its layers or nil.
func (p *PinSet) findLayersWithXattrs(wanted string) ([]string, error) {
	files, err := os.ReadDir(p.cache.config.Dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		image := file.Name()
		if !strings.HasPrefix(image, builtin.Scope(p.project)) || !strings.HasSuffix(image, builtin.Extension) {
			continue
		}
		parts, err := builtin.PartsOf(p.cache.Path(image))
		if err != nil {
			continue // It has just been evicted.
		}
		if p.nameFor("image", withoutXattrs(parts.Layers))+builtin.Extension == wanted && p.Use(image) {
			return parts.Layers, nil
		}
	}
	return nil, nil
}

func withoutXattrs(layers []string) []string {
	names := slices.Clone(layers)
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, xattrsSuffix)
	}
	return names
}

// storeWithoutXattrs stores a layer again under its tar's digest, with the index and the data that release 0.1.0 made of that tar.
func (p *PinSet) storeWithoutXattrs(ctx context.Context, name string) error {
	plain := strings.TrimSuffix(name, xattrsSuffix)
	if p.Use(plain + builtin.IndexExtension) {
		return nil
	}
	source := newOutputReader(func(w io.Writer) error { return p.writeLayer(ctx, w, name, layer.WriteLayerTarWithoutXattrs) })
	defer source.close()
	_, err := p.unpackAs(ctx, source, func(layer.Unpacked) (string, error) { return plain, nil })
	return err
}
