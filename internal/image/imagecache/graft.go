package imagecache

import (
	"context"
	"fmt"
	"slices"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
)

// Graft is the files of some layers, as one directory of an image.
type Graft struct {
	Dir    string
	Layers []string
}

// AssembleWithGrafts returns an image that has one layer's files, and at least one graft. No data is copied.
//
// The image's list of layers does not say where their files lie, so no other node could make it again. It serves only
// a build's step. It shares its base table with the ordinary images of the first graft, which should be the largest.
func (p *PinSet) AssembleWithGrafts(ctx context.Context, rootLayer string, grafts []Graft) (string, error) {
	var layers []string
	for _, graft := range grafts {
		layers = append(layers, graft.Layers...)
	}
	layers = append(layers, rootLayer)
	name := p.nameFor(fmt.Sprint("grafts ", grafts), layers)
	if p.Use(name + builtin.Extension) {
		return name + builtin.Extension, nil
	}
	lower := p.cache.countLowerLayers(grafts[0].Layers)
	upper := slices.Clone(grafts)
	upper[0].Layers = upper[0].Layers[lower:]
	return p.makeImage(ctx, name, layers, lower, func(tree *layer.Tree) error { return p.addGrafts(tree, rootLayer, upper) })
}

// addGrafts lays the first graft's layers over the files that the tree has already. Each graft may be as large as an image.
func (p *PinSet) addGrafts(tree *layer.Tree, rootLayer string, grafts []Graft) error {
	var subtrees []layer.Subtree
	var otherBytes int64
	for _, graft := range grafts {
		if err := p.addLayersBeside(tree, graft.Layers, otherBytes); err != nil {
			return err
		}
		otherBytes = tree.Bytes()
		subtrees = append(subtrees, tree.Detach())
	}
	if err := p.addLayer(tree, rootLayer); err != nil {
		return err
	}
	for i, graft := range grafts {
		if err := tree.Graft(graft.Dir, subtrees[i]); err != nil {
			return err
		}
	}
	return nil
}

// ReleaseGrafted gives up the pin of one call of AssembleWithGrafts, and removes the image unless something else uses it.
func (p *PinSet) ReleaseGrafted(image string) {
	name := withoutExtension(image)
	p.mu.Lock()
	if i := slices.Index(p.pinned, name); i >= 0 {
		p.pinned = slices.Delete(p.pinned, i, i+1)
		p.cache.inventory.unpin(name)
	}
	p.mu.Unlock()
	p.cache.Discard(name)
}
