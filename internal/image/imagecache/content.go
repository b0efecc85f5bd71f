package imagecache

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/image/contentstore"
	"ramet/internal/image/fetcher"
	"ramet/internal/image/layer"
	"ramet/internal/image/layerdata"
	"ramet/internal/sys/errdefs"
)

// contentStores has the store of each project's content, by the project's scope.
type contentStores struct {
	imagesDir string

	mu      sync.Mutex
	byScope map[string]*contentstore.Store
}

func openContentStores(imagesDir string) (*contentStores, error) {
	if err := contentstore.Recover(imagesDir); err != nil {
		return nil, err
	}
	stores := &contentStores{imagesDir: imagesDir, byScope: make(map[string]*contentstore.Store)}
	dirs, _ := os.ReadDir(filepath.Join(imagesDir, layerdata.ContentRoot)) // It is missing until the first layer is stored.
	for _, dir := range dirs {
		stores.of(dir.Name() + "-")
	}
	return stores, nil
}

// of takes a scope, or any name that begins with one.
func (s *contentStores) of(name string) *contentstore.Store {
	scope := scopeOf(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byScope[scope] == nil {
		s.byScope[scope] = contentstore.New(s.imagesDir, scope)
	}
	return s.byScope[scope]
}

func (s *contentStores) scopes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byScope))
}

func (s *contentStores) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var failures []error
	for _, store := range s.byScope {
		failures = append(failures, store.Close())
	}
	return errors.Join(failures...)
}

// OpenData returns a layer's data. The caller has pinned the layer, and closes the data.
func (c *Cache) OpenData(layerName string) (layerdata.Data, error) {
	data, err := layerdata.Open(layerdata.StoredPath(c.Path(builtin.DataFile(layerName))))
	if err != nil || data.IsWhole() {
		return data, err
	}
	return lazyData{Data: data, explaining: fetcher.ExplainingReader{Reader: data, ImagesDir: c.config.Dir, Image: scopeOf(layerName)}}, nil
}

// lazyData says why a fetch has failed.
type lazyData struct {
	layerdata.Data
	explaining fetcher.ExplainingReader
}

func (d lazyData) ReadAt(p []byte, offset int64) (int, error) { return d.explaining.ReadAt(p, offset) }

func (d lazyData) Fetch(ctx context.Context) error {
	began := time.Now()
	err := d.Data.Fetch(ctx)
	return fetcher.Explain(d.explaining.ImagesDir, d.explaining.Image, began, err)
}

func (c *Cache) isWhole(layerName string) bool {
	data, err := c.OpenData(layerName)
	if err != nil {
		return false
	}
	defer data.Close()
	return data.IsWhole()
}

// removeMaps takes away the maps of those layers that have one, and frees the content that no other layer has.
func (c *Cache) removeMaps(layers []string) {
	byScope := make(map[string][]string)
	for _, name := range layers {
		if c.exists(name + layerdata.MapExtension) {
			byScope[scopeOf(name)] = append(byScope[scopeOf(name)], name)
		}
	}
	for scope, mapped := range byScope {
		if err := c.contents.of(scope).Remove(mapped...); err != nil {
			c.config.Log.Error("the content of layers could not be freed", "layers", mapped, "error", err)
		}
	}
}

func (c *Cache) tidyContent(scope string) {
	if err := c.contents.of(scope).Tidy(); err != nil {
		c.config.Log.Error("content that no layer has could not be freed", "scope", scope, "error", err)
	}
}

// MapLazily gives a layer its map from its index alone, so that its data is fetched as it is read.
// The caller has pinned the layer, and publishes the index afterwards.
func (p *PinSet) MapLazily(layerName string, index io.Reader) error {
	var contents []contentstore.Announced
	err := layer.EachContent(index, func(sum [sha256.Size]byte, size int64) {
		contents = append(contents, contentstore.Announced{Sum: sum, Size: size})
	})
	if err != nil {
		return err
	}
	writer, err := p.cache.contents.of(layerName).NewWriter()
	if err != nil {
		return err
	}
	defer writer.Close()
	if err := writer.Reserve(contents); err != nil {
		return err
	}
	return p.commitMap(writer, layerName)
}

func (p *PinSet) commitMap(writer *contentstore.Writer, layerName string) error {
	p.mu.Lock()
	p.hasAdded = true
	p.mu.Unlock()
	defer p.cache.note(layerName)
	return writer.Commit(layerName)
}

// An unpacker leaves diskReserve free on the host's disk, and looks at the disk after each diskCheckBytes.
const (
	diskReserve    = 256 << 20
	diskCheckBytes = 16 << 20
)

// boundedContents stops a layer before it fills the host's disk, or takes more than its project has room for.
type boundedContents struct {
	*contentstore.Writer
	dir       string
	room      int64
	errNoRoom func() error
	// content is the file that is being read, and nextDiskCheck the written bytes at which the disk is looked at again.
	content       io.Reader
	nextDiskCheck int64
}

func (b *boundedContents) Add(size int64, content io.Reader) ([sha256.Size]byte, error) {
	b.content = content
	return b.Writer.Add(size, b)
}

func (b *boundedContents) Read(p []byte) (int, error) {
	if b.Written() > b.room {
		return 0, b.errNoRoom()
	}
	if b.Written() >= b.nextDiskCheck {
		b.nextDiskCheck = b.Written() + diskCheckBytes
		if isDiskFull(b.dir) {
			return 0, errdefs.New(errdefs.NoSpace, "the host's disk has no room for it")
		}
	}
	return b.content.Read(p)
}

func isDiskFull(dir string) bool {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return false // The write finds out.
	}
	return int64(disk.Bavail)*disk.Bsize < diskReserve
}
