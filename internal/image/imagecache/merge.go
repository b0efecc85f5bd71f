package imagecache

import (
	"context"
	"os"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
	"ramet/internal/sys/errdefs"
)

// Merger holds the merged trees from which one step of a build copies files.
// The trees are in the server's memory, so a project can have only a few mergers at a time.
type Merger struct {
	pins    *PinSet
	release func()
	trees   []*layer.Tree
}

// NewMerger waits for the project's turn. The caller closes the merger, and must not ask for another before that.
func (p *PinSet) NewMerger(ctx context.Context) (*Merger, error) {
	release, err := p.cache.limits.of(p.project).copies.acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &Merger{pins: p, release: release}, nil
}

// Merge returns the files of some layers. The tree is valid until the merger is closed.
func (m *Merger) Merge(layers []string) (*layer.Tree, error) {
	tree := layer.NewTree()
	m.trees = append(m.trees, tree)
	if err := m.pins.addLayers(tree, layers); err != nil {
		return nil, err
	}
	return tree, nil
}

// Close closes all of the merger's trees.
func (m *Merger) Close() {
	for _, tree := range m.trees {
		tree.Close()
	}
	m.release()
}

func (p *PinSet) addLayers(tree *layer.Tree, layers []string) error {
	return p.addLayersBeside(tree, layers, 0)
}

// addLayersBeside does not count otherBytes of the tree's data, which belong to other images, towards the limit.
func (p *PinSet) addLayersBeside(tree *layer.Tree, layers []string, otherBytes int64) error {
	maxMiB := p.cache.config.MaxImageMiB
	for _, name := range layers {
		if err := p.addLayer(tree, name); err != nil {
			return err
		}
		if tree.Bytes()-otherBytes > int64(maxMiB)<<20 {
			return errdefs.New(errdefs.TooLarge, "an image may unpack to at most %d MiB", maxMiB)
		}
	}
	return nil
}

func (p *PinSet) addLayer(tree *layer.Tree, name string) error {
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
	return tree.Add(index, data) // The tree takes over the data.
}
