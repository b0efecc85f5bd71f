package imagecache

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"ramet/internal/image/builtin"
)

const (
	parallelDownloads = 3
	progressInterval  = 500 * time.Millisecond
)

// download gets the layers of one source.
type download struct {
	pins   *PinSet
	report func(Progress)
	// fetch reports whether the disk or the object store has given a layer.
	fetch func(name string) bool
	// needsWholeLayers has a lazy layer unpacked as if the disk lacked it.
	needsWholeLayers bool
	// names has each layer's name, or an empty string while that is unknown.
	names []string
	// failed is set once any layer has failed. The layers in progress are then finished, and no other begins.
	failed atomic.Bool
}

// run unpacks the layers that neither the disk nor the object store has.
func (d *download) run(ctx context.Context, blobs []blob, ids []v1.Hash) error {
	var group errgroup.Group
	group.SetLimit(parallelDownloads)
	for i, blob := range blobs {
		group.Go(func() error {
			progress := Progress{Layer: i + 1, Layers: len(blobs), Cached: true}
			if err := d.ensureLayer(ctx, i, blob, ids[i], &progress); err != nil {
				d.failed.Store(true)
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			if !d.failed.Load() {
				progress.Done = true
				d.report(progress)
			}
			return nil
		})
	}
	return group.Wait()
}

// ensureLayer joins another pull's download of the same layer, if there is one.
// Should that download fail, this pull tries with its own source and credentials.
func (d *download) ensureLayer(ctx context.Context, i int, from blob, id v1.Hash, progress *Progress) error {
	if d.names[i] != "" && !d.failed.Load() && d.fetch(d.names[i]) {
		return nil
	}
	watch := func(bytes int64) {
		progress.Bytes = bytes
		d.report(*progress)
	}
	for !d.failed.Load() {
		d.names[i] = d.pins.useLayer(id.Hex)
		if d.names[i] != "" && (!d.needsWholeLayers || d.pins.cache.isWhole(d.names[i])) {
			return nil
		}
		progress.Cached = false
		progress.Total = from.size
		isOwn := false
		unpack := func(_ context.Context, count func(int64)) (_ struct{}, err error) {
			isOwn = true
			reader := &blobReader{open: from.open, count: count}
			defer reader.close()
			d.names[i], err = d.pins.Unpack(ctx, reader, id.Hex)
			return struct{}{}, err
		}
		_, err := d.pins.cache.downloads.Do(context.WithoutCancel(ctx), d.pins.scoped(id.Hex), watch, unpack)
		if isOwn {
			return err
		}
	}
	return nil
}

// useLayer pins the layer of a tar with some SHA-256, and returns its name. That is empty unless the layer is on the disk.
func (p *PinSet) useLayer(digest string) string {
	for _, name := range p.layerNames(digest) {
		if p.Use(name + builtin.IndexExtension) {
			return name
		}
	}
	return ""
}

// findLayers returns the names under which the disk or the object store has some layers, and an empty string for each other layer.
func (p *PinSet) findLayers(ctx context.Context, ids []v1.Hash) ([]string, error) {
	var indexes []string
	for _, id := range ids {
		for _, name := range p.layerNames(id.Hex) {
			indexes = append(indexes, name+builtin.IndexExtension)
		}
	}
	stored, err := p.cache.config.Remote.Stored(ctx, indexes)
	if err != nil {
		return nil, err
	}
	exists := func(name string) bool {
		index := name + builtin.IndexExtension
		return p.Use(index) || slices.Contains(stored, index)
	}
	found := make([]string, len(ids))
	for i, id := range ids {
		names := p.layerNames(id.Hex)
		if at := slices.IndexFunc(names, exists); at >= 0 {
			found[i] = names[at]
		}
	}
	return found, nil
}

// blobReader opens its source at the first read, and reports its progress now and then.
type blobReader struct {
	open       func() (io.ReadCloser, error)
	count      func(bytes int64)
	source     io.ReadCloser
	bytes      int64
	reportedAt time.Time
}

func (r *blobReader) Read(p []byte) (int, error) {
	if r.source == nil {
		source, err := r.open()
		if err != nil {
			return 0, err
		}
		r.source = source
	}
	n, err := r.source.Read(p)
	r.bytes += int64(n)
	if err != nil || time.Since(r.reportedAt) > progressInterval {
		r.reportedAt = time.Now()
		r.count(r.bytes)
	}
	return n, err
}

func (r *blobReader) close() {
	if r.source != nil {
		_ = r.source.Close() // It was only read.
	}
}
