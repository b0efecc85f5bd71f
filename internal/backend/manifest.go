package backend

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/storage/fsdiff"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// listing is a snapshot's manifest of format 1, and the way from its extents to the layers.
type listing struct {
	manifest *os.File
	layout   []protocol.Layer
	// disk is a microVM's, with the layers numbered as in layout.
	disk pages.Map
}

// layerAt returns the index of the layer that has an offset, and where that changes.
// Without one, the data is zeros up to there, or if that is 0 is missing.
func (l listing) layerAt(offset uint64) (index int, end uint64) {
	if l.disk != nil {
		run := l.disk.At(offset / pages.Size)
		return run.Layer, run.End * pages.Size
	} else if index = slices.IndexFunc(l.layout, func(layer protocol.Layer) bool { return layer.Disk && layer.Has(offset) }); index < 0 {
		return index, 0
	}
	return index, 1 << 63
}

var errDamagedManifest = errdefs.New(errdefs.BadSnapshot, "the snapshot's manifest is damaged")

// list returns what lasts until the snapshot is closed.
func (b *Runtime) list(ctx context.Context, s *snapshot) (listing, error) {
	if s.shape.Isolation != sandbox.MicroVM {
		return listing{manifest: s.manifest, layout: s.layout}, nil
	}
	disk, err := diskMap(s.manifest, s.layout)
	if err != nil {
		return listing{}, err
	}
	manifest := s.parts.add(func() (*os.File, error) { return hostfile.Nameless(b.scratchDir) })
	if s.parts.err != nil {
		return listing{}, s.parts.err
	}
	return listing{manifest: manifest, disk: disk}, b.askHelper(ctx, s, manifest)
}

// diskMap reads what a microVM keeps as its manifest.
func diskMap(manifest *os.File, layout []protocol.Layer) (pages.Map, error) {
	var indexes []int
	for i, layer := range layout {
		if layer.Disk {
			indexes = append(indexes, i)
		}
	}
	disk, err := pages.Read(readFromStart(manifest), len(indexes))
	if err != nil || len(disk) == 0 {
		return nil, errDamagedManifest
	}
	for i, run := range disk {
		disk[i].Layer = indexes[run.Layer]
	}
	return disk, nil
}

// startHelper gives a microVM's disk to a new machine, since the host never mounts one.
func (b *Runtime) startHelper(ctx context.Context, of *snapshot) (*machine, error) {
	saved, err := b.vms.helper.get(ctx, b, func(ctx context.Context) (*snapshot, error) {
		launcher, err := b.currentLauncher(ctx, sandbox.MicroVM)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, 10*b.vms.ProbeTimeout)
		defer cancel()
		return b.saveHelper(ctx, launcher)
	})
	if err != nil {
		return nil, err
	}
	helper := &snapshot{shape: saved.shape, launcher: saved.launcher, image: saved.image, agent: saved.agent, state: saved.state, manifest: of.manifest, isHelper: true}
	for _, from := range []*snapshot{saved, of} {
		for i, layer := range from.layout {
			if layer.Disk == (from == of) {
				helper.layout, helper.layers = append(helper.layout, layer), append(helper.layers, from.layers[i])
			}
		}
	}
	return b.restore(ctx, sandbox.StartOptions{ID: helperID()}, helper)
}

// scrubMicroVMDisk gives a snapshot of files a disk that has lost its free blocks and its journal.
func (b *Runtime) scrubMicroVMDisk(ctx context.Context, s *snapshot) (err error) {
	m, err := b.startHelper(ctx, s)
	if err != nil {
		return err
	}
	defer func() {
		_, destroyErr := m.Destroy()
		err = errors.Join(err, destroyErr)
	}()
	if _, _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpScrub}); err != nil {
		return errdefs.New(errdefs.BadSnapshot, "the sandbox's disk cannot be cleared of deleted data: %.300v; an export with memory takes the disk as it is", err)
	}
	saved, err := m.Snapshot(ctx, sandbox.SaveOptions{Resources: helperShape, Stay: true})
	if err != nil {
		return err
	}
	defer saved.Close()
	scrubbed, err := saved.(*snapshot).clone(true)
	if err != nil {
		return err
	}
	defer scrubbed.Close() //nolint:errcheck // It cannot fail, and by then has the old disk.
	s.manifest, scrubbed.manifest = scrubbed.manifest, s.manifest
	s.layers, scrubbed.layers = scrubbed.layers, s.layers
	s.layout = scrubbed.layout
	return nil
}

// askHelper has a helper list a microVM's disk.
func (b *Runtime) askHelper(ctx context.Context, of *snapshot, manifest io.Writer) (err error) {
	m, err := b.startHelper(ctx, of)
	if err != nil {
		return err
	}
	defer func() {
		_, destroyErr := m.Destroy()
		err = errors.Join(err, destroyErr)
	}()
	from, to, err := m.Channel()
	if err != nil {
		return err
	}
	defer to.Close()
	defer from.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(ctx, m.Kill)()
	b.tasks.Go(func() {
		if _, _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpManifest}); err != nil {
			stop(errdefs.New(errdefs.BadSnapshot, "the sandbox's disk cannot be read: %.300v", err))
		}
	})
	// One that is cut short between two entries would pass for whole.
	whole := readerFunc(func(p []byte) (int, error) {
		n, err := from.Read(p)
		if errors.Is(err, io.EOF) {
			err = errors.New("its helper has ended")
		}
		return n, err
	})
	limited := &io.LimitedReader{R: whole, N: fsdiff.MaxManifestBytes}
	err = shelf.ReadManifest(bufio.NewReader(io.TeeReader(limited, manifest)), func(shelf.Entry) {})
	if limited.N == 0 {
		return fsdiff.ErrManifestTooLarge
	} else if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func listTar(manifest *os.File) shelf.Listing {
	return func(visit func(shelf.Entry)) error { return shelf.ReadManifest(readFromStart(manifest), visit) }
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func readFromStart(file *os.File) *bufio.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), 64<<10)
}
