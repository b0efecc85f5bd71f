package imagecache

import (
	"context"
	"fmt"
	"io"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"ramet/internal/image/builtin"
)

const (
	parallelDownloads = 3
	// stallTimeout is how long one read from a source may take.
	stallTimeout     = 2 * time.Minute
	progressInterval = 500 * time.Millisecond
)

// downloadLayers unpacks the layers that are not on the disk yet.
func (p *pull) downloadLayers(ctx context.Context, source v1.Image, ids []v1.Hash) error {
	blobs, err := source.Layers()
	if err != nil {
		return err
	}
	if len(blobs) != len(ids) {
		return fmt.Errorf("its manifest has %d layers, and its configuration %d", len(blobs), len(ids))
	}
	var group errgroup.Group
	group.SetLimit(parallelDownloads)
	for i, blob := range blobs {
		group.Go(func() error {
			progress := Progress{Layer: i + 1, Layers: len(blobs), Cached: true}
			if err := p.ensureLayer(ctx, blob, ids[i], &progress); err != nil {
				p.failed.Store(true)
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			if !p.failed.Load() {
				progress.Done = true
				p.report(progress)
			}
			return nil
		})
	}
	return group.Wait()
}

// ensureLayer joins another pull's download of the same layer, if there is one.
// Should that download fail, this pull tries with its own source and credentials.
func (p *pull) ensureLayer(ctx context.Context, blob v1.Layer, id v1.Hash, progress *Progress) error {
	name := p.pins.scoped(id.Hex)
	watch := func(bytes int64) {
		progress.Bytes = bytes
		p.report(*progress)
	}
	for !p.failed.Load() && !p.pins.Use(name+builtin.IndexExtension) {
		progress.Cached = false
		if !isLocal(p.reference) {
			progress.Total, _ = blob.Size() // Without a size, the progress has no total.
		}
		isOwn := false
		download := func(_ context.Context, count func(int64)) (struct{}, error) {
			isOwn = true
			return struct{}{}, p.unpackBlob(ctx, blob, id, count)
		}
		_, err := p.pins.cache.downloads.Do(context.WithoutCancel(ctx), name, watch, download)
		if isOwn {
			return err
		}
	}
	return nil
}

func (p *pull) unpackBlob(ctx context.Context, blob v1.Layer, id v1.Hash, count func(int64)) error {
	if id.Algorithm != "sha256" {
		return fmt.Errorf("its digest is by %s, and only sha256 is known", id.Algorithm)
	}
	reader := &blobReader{open: blob.Compressed, count: count}
	if isLocal(p.reference) {
		reader.open = blob.Uncompressed // For an archive, Compressed would have to compress the layer first.
	}
	defer reader.close()
	_, err := p.pins.Unpack(ctx, reader, id.Hex)
	return err
}

// blobReader opens its source at the first read, reports its progress now and then, and gives up if the source stalls.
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
	timeout := time.AfterFunc(stallTimeout, r.close)
	n, err := r.source.Read(p)
	timeout.Stop()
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
