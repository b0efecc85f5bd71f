package imagecache

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
	"ramet/internal/sys/errdefs"
)

// WholeLayer copies a mapped layer's data elsewhere. What the disk lacks comes straight from the object store,
// and is not stored on the way. So it needs no room for that, and evicts nothing.
type WholeLayer struct {
	layer *layerdata.Layer
	cache *Cache
	// remote is nil until some data is found absent.
	remote io.ReaderAt
	buffer []byte
}

// copyBytes is how much a WholeLayer reads at a time.
const copyBytes = 256 << 10

var zeros [copyBytes]byte

// MapPath returns the path of a layer's map. isMapped is false for a layer that is one plain file.
func (c *Cache) MapPath(layerName string) (path string, isMapped bool) {
	return c.Path(layerName + layerdata.MapExtension), c.exists(layerName + layerdata.MapExtension)
}

// OpenWhole takes a layer that has a map. The caller has pinned the layer, and closes the result.
func (c *Cache) OpenWhole(layerName string) (*WholeLayer, error) {
	file, err := os.Open(c.Path(layerName + layerdata.MapExtension))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	layerMap, err := layerdata.ReadMap(file)
	if err != nil {
		return nil, err
	}
	content, err := layerdata.OpenContent(layerdata.ContentDir(c.config.Dir, layerName))
	if err != nil {
		return nil, err
	}
	return &WholeLayer{layer: &layerdata.Layer{Map: layerMap, Content: content}, cache: c, buffer: make([]byte, copyBytes)}, nil
}

// Close releases the files.
func (w *WholeLayer) Close() { w.layer.Content.Close() }

// EachRun visits all of the layer's runs, in order.
func (w *WholeLayer) EachRun(visit func(layerdata.Run) error) error {
	return w.layer.EachRun(0, w.layer.Size(), visit)
}

// Copy gives take the pieces of a run that are not all zeros. take must not keep the data.
func (w *WholeLayer) Copy(ctx context.Context, run layerdata.Run, take func(piece layerdata.Run, data []byte) error) error {
	for offset := run.Offset; offset < run.End(); offset += copyBytes {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		piece := run.Within(offset, offset+copyBytes)
		data := w.buffer[:piece.Length]
		if err := w.read(ctx, data, piece.Offset); err != nil {
			return err
		}
		if bytes.Equal(data, zeros[:len(data)]) {
			continue
		}
		if err := take(piece, data); err != nil {
			return err
		}
	}
	return nil
}

func (w *WholeLayer) read(ctx context.Context, data []byte, offset int64) error {
	if w.layer.IsPresent(offset, int64(len(data))) {
		_, err := w.layer.ReadAt(data, offset)
		return err
	}
	if w.remote == nil {
		stored, err := w.cache.config.Remote.Find(ctx, builtin.DataFile(w.layer.Name))
		if errors.Is(err, fs.ErrNotExist) {
			return errdefs.New(errdefs.ImageUnavailable, "a part of the image could not be fetched, since the object store no longer has it")
		}
		if err != nil {
			return err
		}
		w.remote = w.cache.config.Remote.Reader(stored)
	}
	_, err := w.remote.ReadAt(data, offset)
	return explainStoreError(err)
}

// explainStoreError gives one class to the ways in which the object store can fail to hand over a part of an image.
// In particular, no caller must take such a failure for damage to a snapshot, and give that snapshot up.
func explainStoreError(err error) error {
	if errdefs.Is(err, errdefs.BadSnapshot) || errdefs.Is(err, errdefs.Unavailable) {
		return errdefs.New(errdefs.ImageUnavailable, "a part of the image could not be fetched: %v", err)
	}
	return err
}

// WritePlainData gives each of an image's layers a plain file of data beside its map, for a runtime that knows no maps.
// Such a file goes with its layer. The caller keeps the image from being evicted.
func (c *Cache) WritePlainData(ctx context.Context, image string) error {
	parts, err := builtin.PartsOf(c.Path(image))
	if err != nil {
		return err
	}
	pins := c.NewPinSet("")
	defer pins.Close()
	for _, name := range parts.Layers {
		if c.exists(builtin.DataFile(name)) {
			continue
		}
		_, err := c.downloads.Do(ctx, "plain "+name, nil, func(ctx context.Context, _ func(int64)) (struct{}, error) {
			return struct{}{}, pins.writePlainData(ctx, name)
		})
		if errors.Is(err, syscall.ENOSPC) {
			return errdefs.New(errdefs.NoSpace, "the host's disk has no room for the copy of the image that the snapshot's older runtime needs; it can be resumed with its files only")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *PinSet) writePlainData(ctx context.Context, layerName string) error {
	// The copy may outlast its caller, and so has a pin of its own.
	p.cache.inventory.pin(layerName)
	defer p.cache.inventory.unpin(layerName)
	whole, err := p.cache.OpenWhole(layerName)
	if err != nil {
		return err
	}
	defer whole.Close()
	return p.writeFile(builtin.DataFile(layerName), func(file *os.File) error {
		if err := file.Truncate(whole.layer.Size()); err != nil {
			return err
		}
		write := func(piece layerdata.Run, data []byte) error {
			if isDiskFull(p.cache.config.Dir) {
				return syscall.ENOSPC
			}
			_, err := file.WriteAt(data, piece.Offset)
			return err
		}
		return whole.EachRun(func(run layerdata.Run) error { return whole.Copy(ctx, run, write) })
	})
}
