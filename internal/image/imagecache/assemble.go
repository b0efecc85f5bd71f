package imagecache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
)

// Assemble returns the name of the image that has some layers, and first makes that image if need be.
func (p *PinSet) Assemble(ctx context.Context, layers []string) (string, error) {
	if len(layers) == 1 && builtin.IsBuiltIn(layers[0]) {
		return layers[0] + builtin.Extension, nil
	}
	name := p.nameFor("image", layers)
	if p.Use(name + builtin.Extension) {
		return name + builtin.Extension, nil
	}
	lower := p.cache.countLowerLayers(layers)
	return p.makeImage(ctx, name, layers, lower, func(tree *layer.Tree) error { return p.addLayers(tree, layers[lower:]) })
}

// makeImage returns the image's file. addUpperLayers must add all layers but the lower ones, in their order.
func (p *PinSet) makeImage(ctx context.Context, name string, layers []string, lower int, addUpperLayers func(*layer.Tree) error) (string, error) {
	release, err := p.cache.limits.acquireAssembly(ctx, p.project)
	if err != nil {
		return "", err
	}
	defer release()
	if err := p.checkShare(); err != nil {
		return "", err
	}
	if err := p.writeImage(name, layers, lower, addUpperLayers); err != nil {
		return "", err
	}
	return name + builtin.Extension, nil
}

func (p *PinSet) writeImage(name string, layers []string, lower int, addUpperLayers func(*layer.Tree) error) error {
	parts := builtin.Parts{Version: builtin.PartsVersion, Layers: layers, Base: p.nameFor("base", layers[:lower])}
	base, err := p.mergeBase(parts.Base, layers[:lower])
	if err != nil {
		return err
	}
	var table, head bytes.Buffer
	if err := base.WriteImage(addUpperLayers, &table, &head); err != nil {
		return err
	}

	p.mu.Lock()
	p.assembled = append(p.assembled, name)
	p.mu.Unlock()
	if err := p.writeBaseTable(parts.Base+builtin.TableExtension, base); err != nil {
		return err
	}
	encodedParts, _ := json.Marshal(parts) // Strings always encode.
	if err := p.writeBytes(name+builtin.PartsExtension, encodedParts); err != nil {
		return err
	}
	if err := p.writeBytes(name+builtin.TableExtension, table.Bytes()); err != nil {
		return err
	}
	return p.writeBytes(name+builtin.Extension, head.Bytes()) // This file makes the image complete.
}

// mergeBase pins an image's lower layers, and merges them unless a recent image had the same.
func (p *PinSet) mergeBase(name string, layers []string) (*layer.Base, error) {
	for _, each := range layers {
		p.pin(each + builtin.IndexExtension) // A layer that was being removed has now taken its bases with it.
	}
	if base := p.cache.bases.find(name); base != nil {
		return base, nil
	}
	tree := layer.NewTree()
	defer tree.Close()
	if err := p.addLayers(tree, layers); err != nil {
		return nil, err
	}
	base := layer.NewBase(tree)
	p.cache.bases.keep(name, layers, base)
	return base, nil
}

func (p *PinSet) writeBaseTable(file string, base *layer.Base) error {
	if p.Use(file) {
		return nil
	}
	return p.writeFile(file, func(out *os.File) error { return base.WriteTable(out) })
}

// countLowerLayers returns how many layers it takes to have nine tenths of the files.
// Images that add little to the same base thus get the same lower layers, and share their table.
func (c *Cache) countLowerLayers(layers []string) int {
	var total int64
	sums := []int64{0}
	for _, name := range layers {
		total += c.sizeOf(name + builtin.IndexExtension)
		sums = append(sums, total)
	}
	return slices.IndexFunc(sums, func(sum int64) bool { return 10*sum >= 9*total })
}

// nameFor returns the name of an image or a base table. Stored records have these names, so the formula must stay.
func (p *PinSet) nameFor(kind string, layers []string) string {
	sum := sha256.Sum256(fmt.Append(nil, kind, " ", builtin.PartsVersion, layers))
	return p.scoped(hex.EncodeToString(sum[:]))
}
