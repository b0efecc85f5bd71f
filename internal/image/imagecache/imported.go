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
	layers := p.findLayersWithXattrs(image)
	if layers == nil {
		return nil
	}
	for _, name := range layers {
		if err := p.storeWithoutXattrs(ctx, name); err != nil {
			return err
		}
	}
	_, err := p.Assemble(ctx, withoutXattrs(layers))
	return err
}

// findLayersWithXattrs pins the image that would have some name if it had no attributes, and returns its layers or nil.
func (p *PinSet) findLayersWithXattrs(wanted string) []string {
	<-p.cache.loaded
	for _, n := range p.cache.inventory.list(builtin.Scope(p.project)) {
		if n.kind != kindImage || n.isUnreadable {
			continue
		}
		layers := n.refersTo[:len(n.refersTo)-1] // The base table comes last.
		if p.nameFor("image", withoutXattrs(layers))+builtin.Extension == wanted && p.Use(n.name+builtin.Extension) {
			return layers
		}
	}
	return nil
}

func withoutXattrs(layers []string) []string {
	names := slices.Clone(layers)
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, xattrsSuffix)
	}
	return names
}

// storeWithoutXattrs stores a layer again under its tar's digest, with the index and the data that release 0.1.0 made of that tar.
// The caller has pinned an image with the layer.
func (p *PinSet) storeWithoutXattrs(ctx context.Context, name string) error {
	plain := strings.TrimSuffix(name, xattrsSuffix)
	if p.Use(plain + builtin.IndexExtension) {
		return nil
	}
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
	source := newOutputReader(func(w io.Writer) error { return layer.WriteLayerTarWithoutXattrs(ctx, w, index, data) })
	defer source.close()
	_, err = p.unpackAs(ctx, source, func(layer.Unpacked) (string, error) { return plain, nil })
	return err
}
