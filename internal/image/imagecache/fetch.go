package imagecache

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"ramet/internal/image/builtin"
	"ramet/internal/image/fetcher"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// How many of an image's files are fetched at a time, and how many of its layers are made whole at a time.
const (
	parallelFiles  = 16
	parallelLayers = 4
)

var errNotStored = errors.New("the store lacks the file")

// Fetch gets an image from the store, unless the image is on the disk.
func (c *Cache) Fetch(ctx context.Context, image string) error {
	pins := c.NewPinSet("")
	defer pins.Close()
	_, err := pins.Fetch(ctx, image)
	return err
}

// Fetch is Use, but it first gets a missing image if the store has it.
// A built-in image comes whole. Of any other only the metadata comes, and the data is fetched as it is read.
func (p *PinSet) Fetch(ctx context.Context, image string) (isHere bool, err error) {
	fetch := func(ctx context.Context) error { return remoteReader{p.cache}.fetchImage(ctx, image, p.skipsPrefetch) }
	return p.useOrFetch(ctx, image, fetch)
}

// FetchLayer is Fetch for one of a project's layers.
func (p *PinSet) FetchLayer(ctx context.Context, layer string) (isHere bool, err error) {
	return p.useOrFetch(ctx, layer+builtin.IndexExtension, func(ctx context.Context) error { return remoteReader{p.cache}.fetchLayer(ctx, layer) })
}

// useOrFetch takes the file that makes a name complete. Callers who want the same file share one fetch, which may outlast them.
func (p *PinSet) useOrFetch(ctx context.Context, file string, fetch func(context.Context) error) (isHere bool, err error) {
	if p.Use(file) {
		return true, nil
	}
	_, err = p.cache.downloads.Do(ctx, "shared "+file, nil, func(ctx context.Context, _ func(int64)) (struct{}, error) {
		if p.cache.exists(file) {
			return struct{}{}, nil
		}
		return struct{}{}, fetch(ctx)
	})
	if errors.Is(err, errNotStored) {
		return false, nil
	}
	if errors.Is(err, syscall.ENOSPC) {
		return false, errdefs.New(errdefs.NoSpace, "the node's disk has no room for the image")
	}
	if err != nil {
		return false, explainStoreError(err)
	}
	p.mu.Lock()
	p.hasAdded = true
	p.mu.Unlock()
	return p.Use(file), nil
}

// remoteReader brings the files of images from the store into the cache.
type remoteReader struct{ cache *Cache }

// find also returns a set for the file's project, and fails if that project has no room left. The caller calls unpinAll.
func (r remoteReader) find(ctx context.Context, file string) (RemoteFile, *PinSet, error) {
	found, err := r.cache.config.Remote.Find(ctx, file)
	if errors.Is(err, fs.ErrNotExist) {
		return RemoteFile{}, nil, errNotStored
	}
	if err != nil {
		return RemoteFile{}, nil, err
	}
	pins := r.cache.NewPinSet(found.Key.Project)
	if !builtin.IsBuiltIn(file) {
		if err := pins.checkShare(); err != nil {
			return RemoteFile{}, nil, err
		}
	}
	pins.pin(file)
	return found, pins, nil
}

// fetchImage gets all parts at once. Their names are synced together, before the name that makes the image complete.
// That one is not synced, since an image that a power cut takes is fetched again.
func (r remoteReader) fetchImage(ctx context.Context, image string, skipsPrefetch bool) error {
	found, pins, err := r.find(ctx, image)
	if err != nil {
		return err
	}
	defer pins.unpinAll()
	head, err := pins.newTempFile()
	if err != nil {
		return err
	}
	defer head.remove()

	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	group.Go(func() error { return r.download(found, head) })
	for _, file := range found.Needs {
		group.Go(func() error { return pins.fetchPart(groupCtx, file) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if !skipsPrefetch {
		r.cache.fetcher.announce(pins.project, image, found.Prefetch)
	}
	if err := hostfile.Sync(r.cache.config.Dir); err != nil {
		return err
	}
	return r.link(head, image)
}

func (p *PinSet) fetchPart(ctx context.Context, file string) error {
	isHere := true
	var err error
	switch {
	case builtin.IsBuiltIn(file) && filepath.Ext(file) == builtin.Extension:
		isHere, err = p.Fetch(ctx, file)
	case !builtin.IsBuiltIn(file) && filepath.Ext(file) == builtin.IndexExtension:
		isHere, err = p.FetchLayer(ctx, withoutExtension(file))
	case filepath.Ext(file) != builtin.DataExtension: // A layer's data goes with its index.
		isHere, err = p.useOrFetch(ctx, file, func(ctx context.Context) error { return remoteReader{p.cache}.fetchFile(ctx, file) })
	}
	if err == nil && !isHere {
		return errNotStored
	}
	return err
}

func (r remoteReader) fetchFile(ctx context.Context, name string) error {
	found, pins, err := r.find(ctx, name)
	if err != nil {
		return err
	}
	defer pins.unpinAll()
	file, err := pins.newTempFile()
	if err != nil {
		return err
	}
	defer file.remove()
	if err := r.download(found, file); err != nil {
		return err
	}
	return r.link(file, name)
}

// download returns once a file is on the disk.
func (r remoteReader) download(found RemoteFile, into tempFile) error {
	if err := r.cache.config.Remote.Download(found, into.File); err != nil {
		return err
	}
	return into.Sync()
}

// link is publish for a file that has been synced. It does not sync the directory.
func (r remoteReader) link(file tempFile, name string) error {
	if err := file.Chmod(0o400); err != nil {
		return err
	}
	if err := os.Link(file.Name(), r.cache.Path(name)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	r.cache.note(withoutExtension(name))
	return nil
}

// fetchLayer gets a layer's index and its list of chunks, and makes the layer lazy.
func (r remoteReader) fetchLayer(ctx context.Context, layer string) error {
	found, pins, err := r.find(ctx, layer+builtin.IndexExtension)
	if err != nil {
		return err
	}
	defer pins.unpinAll()
	index, err := pins.newTempFile()
	if err != nil {
		return err
	}
	defer index.remove()

	var group errgroup.Group
	group.Go(func() error { return r.fetchList(ctx, layer) })
	group.Go(func() error {
		if err := r.cache.config.Remote.Download(found, index.File); err != nil {
			return err
		}
		group.Go(index.Sync)
		return pins.mapInTurn(ctx, layer, io.NewSectionReader(index, 0, found.Size))
	})
	if err := group.Wait(); err != nil {
		r.cache.note(layer)
		return err
	}
	r.cache.fetcher.notify(pins.project, fetcher.Notice{Scope: scopeOf(layer)})
	return r.link(index, layer+builtin.IndexExtension)
}

// mapInTurn takes a slot, since a large index takes much memory. It is not an unpacker's, so that no create waits for other images' pulls.
func (p *PinSet) mapInTurn(ctx context.Context, layer string, index io.Reader) error {
	release, err := p.cache.limits.of(p.project).lazyMaps.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	return p.MapLazily(layer, index)
}

// fetchList writes a layer's list of chunks, in place of any that it has.
// It does not sync, since the fetcher has a list written again that it cannot read.
func (r remoteReader) fetchList(ctx context.Context, layer string) error {
	found, err := r.cache.config.Remote.Find(ctx, layer+builtin.DataExtension)
	if errors.Is(err, fs.ErrNotExist) {
		return errNotStored
	}
	if err != nil {
		return err
	}
	list, err := r.cache.NewPinSet(found.Key.Project).newTempFile()
	if err != nil {
		return err
	}
	defer list.remove()
	if _, err := list.Write(found.Seal(r.cache.config.Remote.Access().SealingKey, layer)); err != nil {
		return err
	}
	return os.Rename(list.Name(), r.cache.Path(layer+fetcher.ListExtension))
}

// FetchData returns once all the data of an image is on the disk. The set must have pinned the image.
func (p *PinSet) FetchData(ctx context.Context, image string) error {
	parts, err := builtin.PartsOf(p.cache.Path(image))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for _, layer := range slices.Compact(slices.Sorted(slices.Values(parts.Layers))) {
		group.Go(func() error { return p.cache.fetchDataOf(ctx, layer) })
	}
	return group.Wait()
}

func (c *Cache) fetchDataOf(ctx context.Context, layer string) error {
	data, err := c.OpenData(layer)
	if err != nil {
		return err
	}
	defer data.Close()
	if data.IsWhole() {
		return nil
	}
	if err := data.Fetch(ctx); err != nil {
		return err
	}
	_, err = c.makeWholeIfFetched(layer)
	return storeFailure(err)
}
