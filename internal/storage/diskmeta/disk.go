package diskmeta

import (
	"errors"
	"io"
)

// Disk is a saved disk, which the server reads from its manifest and its layers.
type Disk struct {
	Manifest
	*Store
	Layers []io.ReaderAt
}

// OpenDisk opens a disk, whose files the caller must keep open. It limits what one record, or a Check, may take of the server's memory.
func OpenDisk(manifest io.ReaderAt, layers []io.ReaderAt) (*Disk, error) {
	m, err := ReadManifest(manifest, len(layers))
	if err != nil {
		return nil, err
	}
	d := &Disk{Manifest: m, Layers: layers}
	d.Store = Open(d, m.Root)
	d.limits = serverLimits
	return d, nil
}

// LayerAt returns the layer that has an address, or nil.
func (d *Disk) LayerAt(address uint64) io.ReaderAt {
	span, found := d.SpanOf(Range{address, address + 1})
	if !found {
		return nil
	}
	return d.Layers[span.Layer]
}

// ReadPage implements btree.Reader.
func (d *Disk) ReadPage(address uint64, page []byte) error {
	layer := d.LayerAt(address)
	if layer == nil || address%PageSize != 0 {
		return errors.New("it is in no layer")
	}
	_, err := layer.ReadAt(page, int64(address))
	return err
}
