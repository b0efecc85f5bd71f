package imagecache

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
	"ramet/internal/sys/errdefs"
)

// Unpack stores a tar as a layer, and returns the layer's name. Unless digest is empty, the tar must have that SHA-256.
func (p *PinSet) Unpack(ctx context.Context, source io.Reader, digest string) (string, error) {
	return p.unpackAs(ctx, source, func(unpacked layer.Unpacked) (string, error) {
		if digest != "" && digest != unpacked.Digest {
			return "", errdefs.New(errdefs.Invalid, "its digest is sha256:%s, not sha256:%s", unpacked.Digest, digest)
		}
		return p.nameOfLayer(unpacked), nil
	})
}

// unpackAs stores a tar under the name that nameOf gives it.
func (p *PinSet) unpackAs(ctx context.Context, source io.Reader, nameOf func(layer.Unpacked) (string, error)) (string, error) {
	release, err := p.cache.limits.of(p.project).unpackers.acquire(ctx)
	if err != nil {
		return "", err
	}
	defer release()
	writer, err := p.cache.contents.of(builtin.Scope(p.project)).NewWriter()
	if err != nil {
		return "", err
	}
	defer writer.Close()
	index, err := p.newTempFile()
	if err != nil {
		return "", err
	}
	defer index.remove()

	unpacked, err := p.unpackWithinShare(ctx, source, writer, index.File)
	if err != nil {
		return "", err
	}
	name, err := nameOf(unpacked)
	if err != nil {
		return "", err
	}
	if p.Use(name+builtin.IndexExtension) && p.cache.isWhole(name) {
		return name, nil
	}
	// The index comes last, since it makes the layer complete.
	if err := p.commitMap(writer, name); err != nil {
		return "", err
	}
	if err := p.publish(index, name+builtin.IndexExtension); err != nil {
		return "", err
	}
	return name, nil
}

// LayersOf returns an image's layers. A built-in image is its own only layer.
func (p *PinSet) LayersOf(image string) ([]string, error) {
	if !p.Use(image) {
		return nil, fmt.Errorf("the image %s is gone", image)
	}
	if !builtin.IsBuiltIn(image) {
		parts, err := builtin.PartsOf(p.cache.Path(image))
		return parts.Layers, err
	}
	name := strings.TrimSuffix(image, builtin.Extension)
	if err := p.indexBuiltIn(name); err != nil {
		return nil, err
	}
	return []string{name}, nil
}

func (p *PinSet) indexBuiltIn(name string) error {
	if p.cache.exists(name + builtin.IndexExtension) {
		return nil
	}
	image, err := os.Open(p.cache.Path(name + builtin.Extension))
	if err != nil {
		return err
	}
	defer image.Close()
	return p.writeFile(name+builtin.IndexExtension, func(index *os.File) error { return layer.IndexBuiltIn(image, index) })
}

// CachedStep returns the layer that a build's step has made before, if that layer is still on the disk.
func (p *PinSet) CachedStep(key string) (layerName string, found bool) {
	index, err := os.Readlink(p.stepPath(key))
	if err != nil {
		return "", false
	}
	return strings.TrimSuffix(index, builtin.IndexExtension), p.Use(index)
}

// CacheStep replaces what CachedStep returns. After a failure, the step only has to run again.
func (p *PinSet) CacheStep(key, layerName string) {
	link := p.stepPath(key)
	_ = os.Remove(link)
	_ = os.Symlink(layerName+builtin.IndexExtension, link)
	p.cache.note(p.scoped(key))
}

func (p *PinSet) stepPath(key string) string { return p.cache.Path(p.scoped(key) + stepExtension) }
