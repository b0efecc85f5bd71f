package imagecache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
	"ramet/internal/sys/errdefs"
)

// LayersOf returns an image's, which for a built-in one is itself.
func (d *Desk) LayersOf(imageName string) ([]string, error) {
	if !d.Use(imageName) {
		return nil, fmt.Errorf("the image %s is gone", imageName)
	} else if !builtin.IsBuiltIn(imageName) {
		parts, err := builtin.PartsOf(d.Path(imageName))
		return parts.Layers, err
	}
	name := strings.TrimSuffix(imageName, builtin.Extension)
	if d.has(name + builtin.IndexExtension) {
		return []string{name}, nil
	}
	file, err := os.Open(d.Path(imageName))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return []string{name}, d.write(name+builtin.IndexExtension, func(w io.Writer) error { return layer.IndexBuiltIn(file, w) })
}

// Merge returns the files of some layers. The caller closes it.
func (d *Desk) Merge(layers []string) (*layer.Tree, error) {
	tree := layer.NewTree()
	if err := d.addTo(tree, layers); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

func (d *Desk) addTo(tree *layer.Tree, layers []string) error {
	for _, name := range layers {
		d.pin(name + builtin.IndexExtension)
		index, indexErr := os.Open(d.Path(name + builtin.IndexExtension))
		data, dataErr := os.Open(d.Path(builtin.DataFile(name)))
		err := errors.Join(indexErr, dataErr)
		if err == nil {
			err = tree.Add(index, data)
		} else {
			_ = data.Close()
		}
		if _ = index.Close(); err != nil {
			return err
		} else if tree.Bytes() > int64(d.config.MaxImageMiB)<<20 {
			return errdefs.New(errdefs.TooLarge, "an image may unpack to at most %d MiB", d.config.MaxImageMiB)
		}
	}
	return nil
}

// lowerLayers returns how many it takes to have nine tenths of the files. Images that add little to one base so get the same.
func (d *Desk) lowerLayers(layers []string) int {
	sums := []int64{0}
	for i, name := range layers {
		sums = append(sums, sums[i])
		if index, err := os.Stat(d.Path(name + builtin.IndexExtension)); err == nil {
			sums[i+1] += index.Size()
		}
	}
	return slices.IndexFunc(sums, func(sum int64) bool { return 10*sum >= 9*sums[len(layers)] })
}

func (d *Desk) nameFor(kind string, layers []string) string {
	return d.nameOf(fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, kind, " ", builtin.PartsVersion, layers))))
}

// Assemble returns the name of the image that has some layers, and first makes it if need be.
func (d *Desk) Assemble(ctx context.Context, layers []string) (string, error) {
	if len(layers) == 1 && builtin.IsBuiltIn(layers[0]) {
		return layers[0] + builtin.Extension, nil
	}
	name := d.nameFor("image", layers)
	if d.Use(name + builtin.Extension) {
		return name + builtin.Extension, nil
	}
	free, err := take(ctx, d.merging)
	if err != nil {
		return "", err
	}
	defer free()
	lower := d.lowerLayers(layers)
	tree, err := d.Merge(layers[:lower])
	if err != nil {
		return "", err
	}
	defer tree.Close()
	base, parts := tree.BaseTable(), builtin.Parts{Version: builtin.PartsVersion, Layers: layers, Base: d.nameFor("base", layers[:lower])}
	var own, head bytes.Buffer
	if err := d.addTo(tree, layers[lower:]); err != nil {
		return "", err
	} else if err := tree.WriteImage(base, &own, &head); err != nil {
		return "", err
	}
	if !d.Use(parts.Base + builtin.TableExtension) {
		err = d.write(parts.Base+builtin.TableExtension, base.Write)
	}
	d.made = append(d.made, name)
	list, _ := json.Marshal(parts) // Strings always encode.
	extensions := []string{builtin.PartsExtension, builtin.TableExtension, builtin.Extension}
	for i, content := range [][]byte{list, own.Bytes(), head.Bytes()} {
		if err == nil {
			err = d.write(name+extensions[i], func(w io.Writer) error {
				_, err := w.Write(content)
				return err
			})
		}
	}
	return name + builtin.Extension, err
}
